"""Which platforms there are, which one this is, and each one's settings."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

from ._errors import DeterminismWarning, ProfileError
from ._machine import builtin_platform
from ._profile import Profile, Setting
from ._table import LEVELS_BY_PLATFORM
from ._vllm_version import fit_to_installed_vllm

LEVELS = ("minimal", "logprobs", "strict", "batch-invariant")
PLATFORM_VARIABLE = "DETERMINISM_KWARGS_PLATFORM"
GROUP = "determinism_kwargs.platforms"


@dataclass(frozen=True, kw_only=True)
class Platform:
    """An out-of-tree platform, for the entry-point group `determinism_kwargs.platforms`.

    `levels` maps each level that it supports to its settings. `detect` says whether vLLM would
    run on it here; keep it, and the module that holds it, free of torch and vLLM.
    """

    levels: Mapping[str, Sequence[Setting]]
    detect: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        for level, settings in self.levels.items():
            check_level(level)
            if not all(isinstance(setting, Setting) for setting in settings):
                raise ProfileError(f"Level {level!r} needs a list of Setting, not {settings!r}.")


def check_level(level: str) -> None:
    if level not in LEVELS:
        raise ProfileError(f"Unknown level {level!r}. Use one of: {', '.join(LEVELS)}.")


def resolve_platform(name: str | None) -> str:
    """Check the caller's choice or the variable's; with neither, detect."""
    origin = ""
    if name is None:
        name, origin = os.environ.get(PLATFORM_VARIABLE), f" in {PLATFORM_VARIABLE}"
        if not name:
            return _detect_registered() or builtin_platform()
    if name not in LEVELS_BY_PLATFORM and name not in _registered():
        valid = ", ".join([*LEVELS_BY_PLATFORM, *_registered()])
        raise ProfileError(
            f"Unknown platform {name!r}{origin}. Use one of: {valid}; "
            f"or register it in the entry-point group {GROUP}."
        )
    return name


def unemulated_platform(name: str | None) -> str:
    """As `resolve_platform`, but for the device in use where a lane only borrows a policy."""
    if name is None and os.environ.get(PLATFORM_VARIABLE) in LEVELS_BY_PLATFORM:
        return _detect_registered() or builtin_platform()
    return resolve_platform(name)


def table_profile(platform: str, level: str) -> Profile:
    check_level(level)
    builtin = platform in LEVELS_BY_PLATFORM
    levels = LEVELS_BY_PLATFORM[platform] if builtin else _registered_levels(platform)
    if level not in levels:
        raise ProfileError(
            f"Platform {platform!r} does not support level {level!r}. "
            f"Use one of: {', '.join(levels)}."
        )
    settings = fit_to_installed_vllm(levels[level]) if builtin else tuple(levels[level])
    return Profile(platform, level, deepcopy(settings))


def _registered_levels(name: str) -> Mapping[str, Sequence[Setting]]:
    given = _load(name).levels
    minimal = given.get("minimal", ())
    return {"minimal": minimal, "logprobs": minimal, **given}


def _registered() -> dict[str, EntryPoint]:
    found = entry_points(group=GROUP)
    return {name: found[name] for name in sorted(found.names) if name not in LEVELS_BY_PLATFORM}


def _load(name: str) -> Platform:
    entry_point = _registered()[name]
    where = f"Platform {name!r} ({entry_point.value})"
    try:
        platform = entry_point.load()
    except Exception as error:
        raise ProfileError(f"{where} failed to load: {error!r}. Mend or uninstall it.") from error
    if not isinstance(platform, Platform):
        raise ProfileError(f"{where} must be a determinism_kwargs.Platform, not {platform!r}.")
    return platform


def _detect_registered() -> str | None:
    present = []
    for name in _registered():
        try:
            if _load(name).detect():
                present.append(name)
        except Exception as error:  # Someone else's broken plugin must not fail this suite.
            message = f"Detection skipped platform {name!r}: {error}"
            warnings.warn(message, DeterminismWarning, stacklevel=2)
    if len(present) > 1:
        raise ProfileError(
            f"Several platforms claim this machine: {', '.join(present)}. "
            f"Choose one with {PLATFORM_VARIABLE}."
        )
    return present[0] if present else None
