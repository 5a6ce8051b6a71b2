"""What fresh memory holds. A large tensor takes none of the host's until it is written."""

import ctypes
import functools
import math
import mmap
import os
import tempfile
from typing import Any

import torch
from torch import Tensor

_LARGE = 2**24
_FIXED, _NO_RESERVE = 0x10, 0x4000
_map = ctypes.CDLL(None, use_errno=True).mmap
_map.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_map.restype = ctypes.c_void_p


def zeros(*shape: Any, **options: Any) -> Tensor:
    """A KV cache fills the device."""
    if "out" in options or options.get("requires_grad"):
        return torch.zeros(*shape, **options)
    like = torch.empty(*shape, **options | {"device": "meta"})
    if like.nbytes < _LARGE:
        return torch.zeros(*shape, **options)
    pages = _untouched(like.nbytes)
    return torch.frombuffer(pages, dtype=like.dtype, count=math.prod(like.shape)).view(like.shape)


def poison(storage: torch.UntypedStorage, dtype: torch.dtype, *, may_move: bool = False) -> None:
    """NaN, True, or an integer that is no index and no usual filler, so that a stale read shows."""
    byte = 0xFF if dtype.is_floating_point else 1 if dtype is torch.bool else 0x5A
    if (size := storage.nbytes()) < 4 * _LARGE or not may_move:
        ctypes.memset(storage.data_ptr(), byte, size)
        return
    fresh = torch.frombuffer(_untouched(size), dtype=torch.uint8).untyped_storage()
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _FIXED | _NO_RESERVE
    for done in range(0, size, _LARGE):
        at = fresh.data_ptr() + done
        if _map(at, min(_LARGE, size - done), access, flags, _file_of(byte), 0) != at:
            raise OSError(ctypes.get_errno(), f"cannot map {size} bytes for the emulated GPU")
    storage._swap_data_ptr_(fresh)


def _untouched(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)


@functools.cache
def _file_of(byte: int) -> int:
    # conda's Python has no os.memfd_create.
    with tempfile.TemporaryFile() as file:
        file.write(bytes([byte]) * _LARGE)
        return os.dup(file.fileno())
