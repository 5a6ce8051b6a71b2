"""Rebuild an exception that `_error_dumping` has pickled.

This file's text becomes the module of a failing fake, which a child imports without having
entrypoint-fakes installed. So it imports only the standard library.
"""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_UNSET = object()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "entrypoint_fakes._error_loading":
            return globals()[name]
        return super().find_class(module, name)


def load(pickled: bytes) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()


def create(
    kind: Any, factory: Callable[..., Any], args: tuple[Any, ...], fixed: tuple[Any, ...]
) -> Any:
    """As pickle does, or else without the constructor, which need not accept the error's `args`."""
    with suppress(Exception):
        if type(error := factory(*args)) is kind:
            return error
    builtin = kind
    while builtin.__module__ != "builtins":
        builtin = builtin.__base__
    return builtin.__new__(kind, *fixed)


def fill(error: BaseException, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, slots = state
    vars(error).update(attributes)
    for name, value in slots.items():
        # An OSError prints a file name that was set to None, and not one that was never set.
        if getattr(error, name, _UNSET) is not value:
            with suppress(AttributeError):  # Read-only, and so given to `create`.
                object.__setattr__(error, name, value)
