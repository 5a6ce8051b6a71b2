"""The file in which `probe` and `minimize` leave the settings that they found."""

import difflib
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import DeterminismWarning, ProfileError
from ._machine import describe
from ._profile import Profile, Setting

FORMAT_VERSION = 1
FINISHED = ("found", "nothing-needed")

_KEYS = (
    *("format_version", "status", "kwargs", "env", "measured_on", "comment"),
    *("tool", "summary", "error", "settings", "trials"),
    *("model", "engine_kwargs", "tolerance", "boots"),
    *("platform", "level", "cli_args"),  # from `show --format json`
    *("command", "runs", "confidence", "failure_rate_below"),
)
_REMEDY = "Mend it, or write it anew with `determinism-kwargs probe MODEL --json FILE`."


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """Replace the file in one step, so that a reader never finds half of it."""
    path = path.resolve()  # Through a symbolic link, not over it.
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        scratch.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", "utf-8")
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def load_profile(path: Path, platform: str) -> Profile:
    document = read_document(path)
    status = document.get("status", "found")
    if status not in FINISHED and not (document["kwargs"] or document.get("env")):
        raise ProfileError(
            f"{path} holds no settings that work: its status is {status!r}. Measure again."
        )
    for doubt in _doubts(document, platform):
        warnings.warn(f"{path} {doubt}", DeterminismWarning, stacklevel=4)
    about = {"reason": "A measurement found it necessary.", "cost": "See the file."}
    try:
        settings = [
            Setting(name, value, env=key == "env", source=str(path), **about)
            for key in ("kwargs", "env")
            for name, value in document.get(key, {}).items()
        ]
    except ProfileError as error:
        raise ProfileError(f"{path}: {error}") from None
    return Profile(platform, "measured", tuple(settings))


def read_document(path: Path) -> dict[str, Any]:
    def refuse(problem: str, remedy: str = _REMEDY) -> ProfileError:
        return ProfileError(f"{path} {problem}. {remedy}")

    try:
        data = path.read_bytes()
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}", "Check the path.") from None
    if not data.strip():
        raise refuse("is empty")
    if b"\n<<<<<<< " in b"\n" + data:
        raise refuse("holds an unresolved merge conflict")
    try:
        # Given bytes, json itself recognises UTF-16 and byte-order marks.
        document = json.loads(data, object_pairs_hook=_unique, parse_constant=_no_constant)
    except UnicodeDecodeError as error:
        raise refuse(f"is not UTF-8 text (byte {error.start})") from None
    except (ValueError, RecursionError) as error:
        raise refuse(f"is not valid JSON: {error}") from None

    if not isinstance(document, dict):
        raise refuse(f"must hold a JSON object, not {type(document).__name__}")
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise refuse(f'needs "format_version": {FORMAT_VERSION}, and has {version!r}')
    if version > FORMAT_VERSION:
        raise refuse(
            f"has format version {version}, and this release reads up to {FORMAT_VERSION}",
            "Upgrade determinism-kwargs.",
        )
    if "kwargs" not in document:
        raise refuse(f'has no "kwargs" among its keys ({", ".join(document)})')
    for key in ("kwargs", "env", "measured_on"):
        if not isinstance(document.get(key, {}), dict):
            raise refuse(f'needs an object as "{key}", not {json.dumps(document[key])}')
    return document


def _doubts(document: Mapping[str, Any], platform: str) -> list[str]:
    doubts = []
    for key in document:
        if key not in _KEYS:
            guess = "".join(f" Is it {k!r}?" for k in difflib.get_close_matches(key, _KEYS, n=1))
            doubts.append(f"has the unknown key {key!r}, which is ignored.{guess}")
    if document.get("status", "found") not in FINISHED:
        doubts.append("is from an unfinished search: some of its settings may be needless.")
    then = document.get("measured_on", {})
    changes = [
        f"{key} was {then[key]} and is {now or 'absent'}"
        for key, now in describe(platform).items()
        if then.get(key) not in (None, now)
    ]
    if changes:
        doubts.append(f"was measured elsewhere: {'; '.join(changes)}. Measure again here.")
    return doubts


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
