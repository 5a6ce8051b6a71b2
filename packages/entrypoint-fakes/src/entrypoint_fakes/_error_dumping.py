"""Write the module of a failing fake, which raises a copy of an exception.

Plain pickling calls the exception's class with its `args`, and loses its cause and many built-in
fields. It also names a class from a test module in a way that a child may be unable to import.
"""

import inspect
import io
import pickle
import pkgutil
import sys
import warnings
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from . import _error_loading, _targets

_NOT_FIELDS = {"__class__", "__dict__", "__traceback__", "__weakref__"}
_STANDARD = sys.stdlib_module_names


def raising_module(name: str, error: BaseException) -> tuple[str, _targets.Target]:
    """The module's source, and a target in it that locates whatever the copy must import."""
    _targets.resolve(type(error))  # Refuses a local class, with the remedy for that.
    pickler = _Pickler(with_fields=True)
    try:
        pickled = pickler.dumps(error)
    except Exception as problem:
        raise ValueError(
            f"{error!r} cannot be sent to another process. Give it plain arguments."
        ) from problem
    if pickler.left_out:
        warnings.warn(
            f"The fake raises {error!r} without {', '.join(pickler.left_out)}, which cannot be"
            " sent to another process. Use plain values, and classes at the top level of a module.",
            stacklevel=3,
        )
    target = _targets.Target(f"{name}:plugin")
    for needed in pickler.targets:
        target.locations.update(needed.locations)
        target.aliases.update(needed.aliases)
    return f"{inspect.getsource(_error_loading)}\n\nraise load({pickled!a})\n", target


class _Pickler(pickle.Pickler):
    def __init__(self, *, with_fields: bool) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._with_fields = with_fields
        self.targets: list[_targets.Target] = []
        self.left_out: list[str] = []

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return self._reduce_error(value)
        if isinstance(value, ModuleType) or _is_defined_elsewhere(value):
            self.targets.append(_targets.resolve(value))
            return pkgutil.resolve_name, (self.targets[-1].value,)
        return NotImplemented

    def _reduce_error(self, error: BaseException) -> tuple[Any, ...]:
        fixed = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
        creation = _error_loading.create, (type(error), *error.__reduce__()[:2], fixed)
        if not self._with_fields:
            return creation
        state = self._sendable(error, vars(error)), self._sendable(error, _slots(error))
        return *creation, state, None, None, _error_loading.fill

    def _sendable(self, error: BaseException, fields: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for name, value in fields.items():
            try:
                # Without the fields of errors within it, which may lead back to this one.
                _Pickler(with_fields=False).dumps(value)
            except Exception:
                self.left_out.append(f"{type(error).__name__}.{name}")
            else:
                kept[name] = value
        return kept


def _is_defined_elsewhere(value: object) -> bool:
    """A class or function that a child cannot be relied on to find by its name."""
    if not isinstance(value, type | FunctionType):
        return False
    module = str(value.__module__)
    return module != _error_loading.__name__ and module.partition(".")[0] not in _STANDARD


def _slots(error: BaseException) -> dict[str, Any]:
    """What is not in `vars(error)`: the fields of built-in classes, and `__slots__`."""
    names = [
        name
        for base in type(error).__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType | GetSetDescriptorType)
    ]
    # Last, because setting a cause changes it.
    names.sort(key="__suppress_context__".__eq__)
    return {n: getattr(error, n) for n in names if n not in _NOT_FIELDS and hasattr(error, n)}
