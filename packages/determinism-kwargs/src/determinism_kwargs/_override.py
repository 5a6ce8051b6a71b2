"""How `minimize` hands settings to the command that it runs, and learns that they were used."""

import os
from collections.abc import Sequence
from pathlib import Path

from ._profile import Profile, Setting
from ._result_file import FORMAT_VERSION, load_profile, write_json

_VARIABLE = "_DETERMINISM_KWARGS_OVERRIDE"
_SETTINGS, _RECEIPT = "settings.json", "asked"


def offer(folder: Path, settings: Sequence[Setting]) -> dict[str, str]:
    """Return the variables under which every call of `profile()` gives these settings."""
    offered = Profile("", "", tuple(settings))
    document = {"format_version": FORMAT_VERSION, "kwargs": offered.kwargs, "env": offered.env}
    write_json(folder / _SETTINGS, document)
    return {**offered.env, _VARIABLE: str(folder)}


def was_asked(folder: Path) -> bool:
    return (folder / _RECEIPT).exists()


def offered_profile(platform: str) -> Profile | None:
    if not (folder := os.environ.get(_VARIABLE)):
        return None
    offered = load_profile(Path(folder, _SETTINGS), platform)
    Path(folder, _RECEIPT).touch()
    return offered
