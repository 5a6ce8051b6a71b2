"""A set of settings, and the forms in which an engine takes it."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from ._errors import DeterminismWarning, ProfileError
from ._merge import merge_kwargs


@dataclass(frozen=True)
class Setting:
    """One `LLM` keyword argument or, with `env=True`, one environment variable."""

    name: str
    value: Any
    _: KW_ONLY
    reason: str
    cost: str
    source: str
    env: bool = False

    def __post_init__(self) -> None:
        # Names end up unquoted in shell exports and in flags.
        if not (isinstance(self.name, str) and self.name.isascii() and self.name.isidentifier()):
            raise ProfileError(
                f"{self.name!r} cannot name a setting: use letters, digits and underscores."
            )
        if self.env and (not isinstance(self.value, str) or "\0" in self.value):
            raise ProfileError(
                f"The environment variable {self.name} needs text as its value, "
                f"not {self.value!r}: put the value in quotes."
            )

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


@dataclass(frozen=True)
class Profile:
    """The settings for one platform at one level. Every property returns a fresh value."""

    platform: str
    level: str
    settings: tuple[Setting, ...]

    @property
    def kwargs(self) -> dict[str, Any]:
        """Keyword arguments for `LLM` or `EngineArgs`."""
        return {s.name: deepcopy(s.value) for s in self.settings if not s.env}

    @property
    def cli_args(self) -> list[str]:
        """The same arguments as flags for `vllm serve`."""
        return [word for name, value in self.kwargs.items() for word in _flag(name, value)]

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that the engine needs besides its arguments."""
        return {s.name: s.value for s in self.settings if s.env}

    @property
    def reasons(self) -> dict[str, str]:
        """Why each argument and variable is there. `settings` also has its cost and source."""
        return {s.name: s.reason for s in self.settings}

    def merge(self, engine_kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return `engine_kwargs` with this profile's added, or raise `ConflictError`."""
        return merge_kwargs(engine_kwargs, self.kwargs, self.reasons)

    def without(self, *names: str) -> Self:
        """Return this profile less some settings. A name that it lacks is fine: platforms vary."""
        return replace(self, settings=tuple(s for s in self.settings if s.name not in names))

    @contextmanager
    def apply_env(self) -> Iterator[Self]:
        """Set `env` for this process and its children, and restore the old values on exit."""
        before = {name: os.environ.get(name) for name in self.env}
        for name, value in self.env.items():
            if before[name] not in (None, value):
                warnings.warn(
                    f"The profile replaces {name}={before[name]} with {value} for a while. "
                    f"To keep your value, use profile.without({name!r}).",
                    DeterminismWarning,
                    stacklevel=3,
                )
        try:
            os.environ.update(self.env)
            yield self
        finally:
            for name, old in before.items():
                if old is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = old


def _flag(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None:  # Left to vLLM, as it is without a flag.
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    values = value if isinstance(value, list | tuple) else [value]
    return [f"--{flag}", *(json.dumps(v) if isinstance(v, dict) else str(v) for v in values)]
