"""A digest of a value that another interpreter can reproduce.

Neither a pickle nor a repr will do. Both follow a set's order, many parameters cannot be pickled,
and a repr may hold an address or leave out what matters.
"""

import copyreg
import functools
import hashlib
import re
import sys
import types
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

_SCALARS = {type(None), bool, int, float, complex, str, bytes, bytearray, range}
_MAX_DEPTH = 60
_MAX_OBJECTS = 5000
# A hash differs between interpreters, and a cache depends on what else was collected.
_DERIVED = re.compile(r"_(\w*_)?(hash|hashcode|cached?)(_\w*)?")


class Fingerprint:
    """With `shallow`, only built-in data and functions are read. Of the rest, the type counts."""

    def __init__(self, value: object, *, shallow: bool = False) -> None:
        self.objects: list[object] = []
        """What it holds that is not built-in data, and so may be told apart by identity."""
        self.unread: list[object] = []
        """Those of them whose state the digest lacks."""
        self._shallow = shallow
        self._seen: dict[int, tuple[object, str]] = {}
        self._depth = 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.digest = self._digest(value)
        self._seen.clear()

    def _digest(self, value: object) -> str:
        if type(value) in _SCALARS:
            return hex(value) if type(value) is int else _hash(repr(value))
        if id(value) not in self._seen:
            # The value is kept, or a later temporary could take its id.
            self._seen[id(value)] = value, f"cycle {self._depth}"
            self._depth += 1
            try:
                parts = self._parts(value)
            except Exception:
                parts = self._give_up(value)
            finally:
                self._depth -= 1
            self._seen[id(value)] = value, _hash(" ".join([_name(type(value)), *parts]))
        return self._seen[id(value)][1]

    def _each(self, values: Iterable[object]) -> list[str]:
        return [self._digest(value) for value in values]

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        if self._depth > _MAX_DEPTH or len(self.objects) > _MAX_OBJECTS:
            self.unread.append(value)
            return []
        if kind in (list, tuple):
            return self._each(value)
        if kind in (dict, types.MappingProxyType):
            return self._each(part for pair in value.items() for part in pair)
        if issubclass(kind, set | frozenset):
            return sorted(self._each(value))
        if issubclass(kind, types.ModuleType):
            return [value.__name__]
        if kind is types.CodeType:
            code = (value.co_firstlineno, value.co_code, value.co_names, value.co_consts)
            return self._each(code)
        if issubclass(kind, type | types.FunctionType) and _is_importable(value):
            return [_name(value)]
        if kind is types.FunctionType:
            return [_name(value), *self._each(definition(value))]
        if self._shallow:
            return self._each(value) if issubclass(kind, tuple) else []
        self.objects.append(value)
        if issubclass(kind, type):
            return [_name(value), *self._each([value.__bases__, public(vars(value))])]
        if kind.__module__ in ("_pytest.config", "_pytest.python", "_pytest.main"):
            return []  # These lead to the whole session.
        if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
            # A tensor's pickle holds its address.
            return self._each([value.dtype, value.device, value.shape, _tensor_bytes(value)])
        return self._give_up(value) if kind is object else self._pickled(value)

    def _pickled(self, value: Any) -> list[str]:
        kind: Any = type(value)
        reduce = copyreg.dispatch_table.get(kind)
        recipe = reduce(value) if reduce else kind.__reduce_ex__(value, 4)
        if isinstance(recipe, str):
            return [recipe]
        maker, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        # With __slots__, the state is a pair of mappings.
        states = [_settled(kind, part) for part in (state if type(state) is tuple else [state])]
        return self._each([maker, arguments, states, list(items or ()), list(pairs or ())])

    def _give_up(self, value: object) -> list[str]:
        self.unread.append(value)
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return []
        return self._each([_settled(type(value), attributes)])


def definition(function: types.FunctionType) -> list[object]:
    """What tells apart the functions that one factory makes."""
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells]


def public(attributes: Mapping[str, object]) -> dict[str, object]:
    return {name: attributes[name] for name in sorted(attributes) if not name.startswith("_")}


def _settled(kind: type, state: object) -> object:
    """An object's attributes, without those that it fills in as it is used."""
    if state is not None and type(state) is not dict:
        return state
    return {
        name: value
        for name, value in sorted((state or {}).items(), key=lambda pair: str(pair[0]))
        if not _DERIVED.fullmatch(str(name))
        and not isinstance(getattr(kind, str(name), None), functools.cached_property)
    }


def _tensor_bytes(tensor: Any) -> bytes:
    dense = tensor.detach().to_dense().cpu().contiguous().reshape(-1)
    return bytes(dense.view(sys.modules["torch"].uint8).numpy())


def _is_importable(value: Any) -> bool:
    found: object = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is value


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).hexdigest()
