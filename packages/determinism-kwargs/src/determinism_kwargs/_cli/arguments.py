"""Check arguments before any long work starts."""

import importlib.util
import json
import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._errors import ProfileError
from .._profile import Setting


class UsageError(Exception):
    """The command cannot start as it was typed."""


def require(package: str, command: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise UsageError(
            f"`{command}` needs {package}, which is not installed. Install the build for your "
            f"accelerator, or this package's `{package}` extra for the default build."
        )


def at_least(minimum: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not minimum <= value < math.inf:
            noun = "a whole number" if kind is int else "a number"
            raise ArgumentTypeError(f"{text!r} is not {noun} of at least {minimum:g}")
        return value

    return parse


def json_object(text: str) -> dict[str, Any]:
    try:
        value = _strict_json(text)
    except ValueError as error:
        raise ArgumentTypeError(
            f"""{text!r} is not JSON ({error}); write it like '{{"enforce_eager": true}}'"""
        ) from None
    if not isinstance(value, dict):
        raise ArgumentTypeError(f"""{text!r} is not an object like '{{"dtype": "float32"}}'""")
    return value


def candidate(text: str) -> Setting:
    name, equals, spelt = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE, like dtype=float32")
    value: Any = spelt
    if not name.isupper():
        # As text, Python's "False" would switch a setting on.
        literal = {"True": "true", "False": "false", "None": "null"}.get(spelt, spelt)
        try:
            value = _strict_json(literal)
        except ValueError as error:
            if spelt.startswith(("{", "[")):
                raise ArgumentTypeError(f"{spelt!r} is not JSON ({error})") from None
    try:
        about = {"reason": "Named with --try.", "cost": "Unknown.", "source": "--try"}
        return Setting(name.replace("-", "_"), value, env=name.isupper(), **about)
    except ProfileError as error:
        raise ArgumentTypeError(str(error)) from None


def output_file(text: str) -> Path:
    path = Path(text)
    if path.exists() and not path.is_file():
        raise ArgumentTypeError(f"{text!r} is not a regular file; name one")
    folder = path.resolve().parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ArgumentTypeError(f"{folder} is not a writable folder; create it or name another")
    return path


def _strict_json(text: str) -> Any:
    value = json.loads(text)
    json.dumps(value, allow_nan=False)  # The result file could not hold NaN.
    return value
