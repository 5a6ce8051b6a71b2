"""Run a translated kernel over a grid."""

import ctypes
import functools
import math
import mmap
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import machine
from .program import Status, Translation
from .types import DTYPES, is_float

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_PRINTER = ctypes.PYFUNCTYPE(None, _INTEGER, _POINTER, _INTEGER, _INTEGER, _INTEGER)
_SIGNATURES = {
    "run": ctypes.PYFUNCTYPE(None, ctypes.c_char_p, _POINTER),
    "start": ctypes.PYFUNCTYPE(_POINTER, ctypes.c_char_p, _POINTER, _INTEGER),
    "resume": ctypes.PYFUNCTYPE(None, _POINTER),
}
# Programs are in deadlock once each has looked this often at what it waits for, in vain.
_FUTILE_ROUNDS = 10_000
_LEAST_SCRATCH = 2**20

Grid = tuple[int, int, int]


class _Scratch:
    """One program's memory. It is used again, since new pages are slow."""

    def __init__(self, size: int) -> None:
        self.size = size
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        self.status = ctypes.c_int32.from_buffer(pages)
        self.address = ctypes.addressof(self.status)


_spare: list[_Scratch] = []


class Kernel:
    """`resident` is the number of programs that the device runs at a time."""

    def __init__(
        self, name: str, translation: Translation, resident: int, cache: machine.Cache
    ) -> None:
        self._name, self._translation = name, translation
        self._resident, self._cache = resident, cache
        self._words = [_word_of(*parameter) for parameter in translation.parameters]
        self._pack = struct.Struct(f"{4 + len(self._words)}Q").pack
        self._printer = _PRINTER(self._print)
        self._printer_address = ctypes.cast(self._printer, _POINTER).value

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        """A pointer's argument is an address."""
        if min(grid) <= 0:
            return
        words = [word(argument) for word, argument in zip(self._words, arguments, strict=True)]
        packed = self._pack(*grid, self._printer_address, *words)
        if self._translation.waits:
            self._take_turns(packed, math.prod(grid))
        else:
            scratch = self._scratch()
            self._functions["run"](packed, scratch.address)
            self._release(scratch)

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        """Compiled at the first launch: vLLM's warm-up loads many kernels that never run."""
        address_of = machine.load(self._translation.llvm, self._cache)
        names = ("start", "resume") if self._translation.waits else ("run",)
        return {name: _SIGNATURES[name](address_of(name)) for name in names}

    def _take_turns(self, packed: bytes, count: int) -> None:
        start, resume = self._functions["start"], self._functions["resume"]
        waiting: dict[int, _Scratch] = {}
        started = futile_rounds = 0
        while started < count or waiting:
            futile_rounds += 1
            while started < count and len(waiting) < self._resident:
                scratch = self._scratch()
                program = start(packed, scratch.address, started)
                started += 1
                if scratch.status.value == Status.WAITING_AFTER_PROGRESS:
                    waiting[program] = scratch
                else:
                    self._release(scratch)
            for program, scratch in list(waiting.items()):
                resume(program)
                if (status := scratch.status.value) != Status.WAITING:
                    futile_rounds = 0
                    if status != Status.WAITING_AFTER_PROGRESS:
                        self._release(waiting.pop(program))
            if futile_rounds > _FUTILE_ROUNDS:
                raise RuntimeError(
                    f"the kernel {self._name} would hang: {len(waiting)} of its {count} programs "
                    f"wait for each other in vain, and the GPU runs {self._resident} at a time"
                )

    def _scratch(self) -> _Scratch:
        size = self._translation.scratch_bytes
        if _spare and (scratch := _spare.pop()).size >= size:
            return scratch
        return _Scratch(max(size, _LEAST_SCRATCH))

    def _release(self, scratch: _Scratch) -> None:
        status = scratch.status.value
        _spare.append(scratch)
        if status:
            failure = self._translation.failures[status - Status.FAILED]
            raise RuntimeError(
                f"device-side assert triggered in the kernel {self._name}: {failure}"
            )

    def _print(self, site: int, address: int, x: int, y: int, z: int) -> None:
        prefix, element, shape = self._translation.prints[site]
        size = math.prod(shape) * DTYPES[element].itemsize
        values = np.frombuffer(ctypes.string_at(address, size), DTYPES[element]).reshape(shape)
        print(f"pid ({x}, {y}, {z}){prefix}", *[values] * bool(size))


def _word_of(element: str, pointee: str | None) -> Callable[[Any], int]:
    """How an argument becomes the 8 bytes in which it is passed."""
    size = DTYPES[pointee or element].itemsize

    def pointer(address: int) -> int:
        if rest := address % size:
            raise ValueError(f"misaligned address: a pointer to {pointee} is off by {rest}")
        return address

    @functools.lru_cache(maxsize=64)
    def real(text: str) -> int:
        with np.errstate(over="ignore"):
            return int(np.array(float.fromhex(text)).astype(DTYPES[element]).view(f"u{size}"))

    if pointee:
        return pointer
    return (lambda x: real(float(x).hex())) if is_float(element) else lambda x: int(x) % 2**64
