"""The settings among which a search chooses."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._errors import ProfileError
from .._merge import overlay
from .._platforms import table_profile
from .._profile import Setting
from .._table import FIXED_CHUNKS, PORTABLE
from .._vllm_version import fit_to_installed_vllm


def candidates_for(
    platform: str, level: str, extra: Sequence[Setting] = (), skip: Collection[str] = ()
) -> list[Setting]:
    """The level's settings, then the portable ones, then the user's: likeliest first."""
    by_name = {s.name: s for s in table_profile(platform, level).settings}
    for setting in fit_to_installed_vllm(PORTABLE):
        by_name.setdefault(setting.name, setting)
    by_name |= {s.name: s for s in extra}
    for name in skip:
        if name not in by_name:
            raise ProfileError(f"Cannot skip {name!r}: the candidates are {', '.join(by_name)}.")
    return [setting for name, setting in by_name.items() if name not in skip]


def is_given(setting: Setting, engine_kwargs: Mapping[str, Any]) -> bool:
    """Whether every experiment has this setting anyway, so that none can judge it."""
    if setting.env:
        return bool(os.environ.get(setting.name) == setting.value)
    if setting.name == FIXED_CHUNKS.name:  # Any fixed budget does its job.
        return engine_kwargs.get(setting.name) is not None
    merged, clashes = overlay(engine_kwargs, {setting.name: setting.value})
    return not clashes and merged == engine_kwargs
