"""Loads, stores and atomics, on the memory of this process.

vLLM keeps tables of raw addresses in tensors, so a pointer cannot be tied to an argument. It is an
index into an array that spans the address space, and is as unchecked as on a device.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .types import DTYPES, Array, whole

_FIRST_ADDRESS = 64  # NumPy refuses an array at address 0
_SPAN = 2**57
# Kernels often mask most of a block that is sized for a large vocabulary.
_WIDE = 1024


def _address_space(dtype: np.dtype[Any]) -> Array:
    interface = {"data": (_FIRST_ADDRESS, False), "shape": (_SPAN,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


# Never bind one to a local name: a traceback that shows locals would read the address space.
_MEMORY = {name: _address_space(dtype) for name, dtype in DTYPES.items()}
_ZEROS = np.zeros(1, np.int64)
_HARMLESS = {
    name: np.int64((_ZEROS.ctypes.data - _FIRST_ADDRESS) // dtype.itemsize)
    for name, dtype in DTYPES.items()
}


def pointer_at(address: Any, pointee: str) -> Any:
    index, rest = divmod(address - _FIRST_ADDRESS, DTYPES[pointee].itemsize)
    if rest if type(rest) is int else rest.any():
        raise ValueError(f"misaligned address: a pointer to {pointee} is off by {np.max(rest)}")
    return index


def address_of(pointer: Array, pointee: str) -> Array:
    address: Array = pointer * DTYPES[pointee].itemsize + _FIRST_ADDRESS
    return address


def load(
    pointee: str, pointer: Array, mask: Array | None = None, other: Array | None = None
) -> Array:
    if mask is None or np.count_nonzero(mask) == mask.size:
        return _MEMORY[pointee].take(pointer)
    if other is None:
        other = np.zeros((), DTYPES[pointee])
    if mask.ndim > 1 and mask.shape[-1] >= _WIDE:
        loaded = np.empty(np.broadcast(pointer, mask, other).shape, other.dtype)
        loaded[...] = other
        used = _used_part(mask)
        safe = np.where(mask[used], pointer[used], _HARMLESS[pointee])
        np.copyto(loaded[used], _MEMORY[pointee].take(safe), where=mask[used])
        return loaded
    return np.where(mask, _MEMORY[pointee].take(np.where(mask, pointer, _HARMLESS[pointee])), other)


def store(pointee: str, pointer: Array, value: Array, mask: Array | None = None) -> None:
    if mask is not None and mask.ndim > 1 and mask.shape[-1] >= _WIDE:
        used = _used_part(mask)
        pointer, value, mask = pointer[used], value[used], mask[used]
        if not mask.size:
            return
    if mask is not None and np.count_nonzero(mask) < mask.size:
        shape = np.broadcast(pointer, value, mask).shape
        mask = _filled(mask, shape)
        pointer, value = _filled(pointer, shape)[mask], _filled(value, shape)[mask]
    elif pointer.shape != value.shape:
        pointer = _filled(pointer, np.broadcast(pointer, value).shape)
    _MEMORY[pointee][pointer] = value


def atomic(
    pointee: str,
    shape: tuple[int, ...],
    update: Callable[..., Any],
    programs: Array,
    pointer: Array,
    operands: tuple[Array, ...],
    mask: Array | None = None,
) -> Array:
    """Replace each element by `update(old, *operands)`, and return the old ones."""
    full = (len(programs), *shape)
    pointers, *columns = (_filled(whole(x, shape), full).ravel() for x in (pointer, *operands))
    old = np.zeros(len(pointers), DTYPES[pointee])
    waiting = np.arange(len(old)) if mask is None else np.flatnonzero(_filled(mask, full))
    while len(waiting):
        # Of several updates to one address, each round makes the first.
        firsts = np.unique(pointers[waiting], return_index=True)[1]
        now, waiting = waiting[firsts], np.delete(waiting, firsts)
        old[now] = _MEMORY[pointee][pointers[now]]
        _MEMORY[pointee][pointers[now]] = update(old[now], *(column[now] for column in columns))
    return old.reshape(full)


def _used_part(mask: Array) -> tuple[Any, slice]:
    columns = np.flatnonzero(mask.reshape(-1, mask.shape[-1]).any(axis=0))
    return ..., slice(columns[-1] + 1 if len(columns) else 0)


def _filled(value: Array, shape: tuple[int, ...]) -> Array:
    if value.shape == shape:
        return value
    filled = np.empty(shape, value.dtype)
    filled[...] = value
    return filled
