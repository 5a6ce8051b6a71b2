"""The two functions that most users need."""

import os
import warnings
from pathlib import Path
from typing import Any

from ._errors import DeterminismWarning, ProfileError
from ._override import offered_profile
from ._platforms import check_level, resolve_platform, table_profile
from ._profile import Profile
from ._result_file import load_profile


def profile(
    platform: str | None = None,
    level: str = "minimal",
    *,
    file: str | os.PathLike[str] | None = None,
) -> Profile:
    """Return the settings that make two engine runs comparable, with their reasons.

    `platform` defaults to `DETERMINISM_KWARGS_PLATFORM`, and then to detection. `level` is
    "minimal", "logprobs", "strict" or "batch-invariant". `file` takes the settings from a result
    of `determinism-kwargs probe` or `minimize` instead of a level.
    """
    return _choose(platform, level, file)


def determinism_kwargs(
    platform: str | None = None,
    level: str = "minimal",
    *,
    file: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Return `profile(...).kwargs`, for `LLM(model, **determinism_kwargs())`.

    Warns if the profile also needs environment variables that are not set.
    """
    chosen = _choose(platform, level, file)
    if missing := [s for s in chosen.settings if s.env and os.environ.get(s.name) != s.value]:
        warnings.warn(
            f"These arguments also need {', '.join(map(str, missing))} in the environment. Boot "
            "the engine inside `with profile(...).apply_env():`, or use the `determinism` fixture.",
            DeterminismWarning,
            stacklevel=2,
        )
    return chosen.kwargs


def _choose(platform: str | None, level: str, file: str | os.PathLike[str] | None) -> Profile:
    check_level(level)
    if file is not None and level != "minimal":
        raise ProfileError(f"Got both level {level!r} and the file {file}. Pass one of them.")
    platform = resolve_platform(platform)
    if offered := offered_profile(platform):
        return offered
    return table_profile(platform, level) if file is None else load_profile(Path(file), platform)
