"""Run a translated kernel over a grid."""

import ctypes
import functools
import itertools
import math
import mmap
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import machine
from .allocations import Lookup, Pointer, allocation_at, describe
from .program import FIRST_PARAMETER, LAUNCH, Access, Status, Translation
from .types import DTYPES, is_float

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_PRINTER = ctypes.PYFUNCTYPE(None, _INTEGER, _POINTER, _INTEGER, _INTEGER, _INTEGER)
_SIGNATURES = {
    "run": ctypes.PYFUNCTYPE(None, _POINTER, _POINTER),
    "start": ctypes.PYFUNCTYPE(_POINTER, _POINTER, _POINTER, _INTEGER),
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
        self.last_question = (_INTEGER * 3).from_buffer(pages, 8)


_spare: list[_Scratch] = []


class _Launch(NamedTuple):
    grid: Grid
    arguments: Sequence[Any]
    accesses: list[Access]
    lookup: Lookup
    words: Any  # what the program reads


def _move_window(launch: _Launch, site: int, address: int) -> None:
    access = launch.accesses[site]
    if found := allocation_at(address, access, launch.arguments, launch.lookup):
        at = FIRST_PARAMETER + len(launch.arguments) + 2 * access.window
        launch.words[at : at + 2] = found


_mover = ctypes.PYFUNCTYPE(None, ctypes.py_object, _INTEGER, _INTEGER)(_move_window)


class Kernel:
    """`resident` is the number of programs that the device runs at a time."""

    def __init__(
        self, name: str, translation: Translation, resident: int, cache: machine.Cache
    ) -> None:
        self.name, self._translation = name, translation
        self.takes_addresses = translation.takes_addresses
        # Triton's cache knows a kernel by its text, so its file is told by whoever launches it.
        self.file = "<unknown>"
        # Called after a launch with that file, and the places of the marked statements that ran.
        self.report_statements: Callable[[str, tuple[str, ...]], None] = lambda file, places: None
        self._resident, self._cache = resident, cache
        self._accesses = [Access(*access) for access in translation.accesses]
        self._words = [_word_of(*parameter) for parameter in translation.parameters]
        given = FIRST_PARAMETER + 3 * len(self._words)
        spare = 2 * len({a.window for a in self._accesses if a.window >= len(self._words)})
        self._pack = struct.Struct(f"{given}Q{8 * spare}x").pack
        self._copy = (ctypes.c_uint64 * (given + spare)).from_buffer_copy
        self._printer = _PRINTER(self._print)
        self._flags = ctypes.create_string_buffer(len(translation.statements))
        shared = self._printer, _mover, self._flags
        self._addresses = [ctypes.cast(each, _POINTER).value for each in shared]

    def prepare(self, grid: Grid, arguments: Sequence[Any], lookup: Lookup) -> Callable[[], None]:
        """Returns the launch, which may be made many times. A pointer's argument is a `Pointer`."""
        if min(grid) <= 0:
            return lambda: None
        words = [word(argument) for word, argument in zip(self._words, arguments, strict=True)]
        for argument in arguments:
            words += argument.allocation if type(argument) is Pointer else (0, 0)
        packed = self._pack(*grid, *self._addresses, 0, *words)

        def run() -> None:
            launch = _Launch(grid, arguments, self._accesses, lookup, self._copy(packed))
            launch.words[LAUNCH] = id(launch)
            try:
                if self._translation.waits:
                    self._take_turns(launch)
                else:
                    scratch = self._scratch()
                    self._functions["run"](launch.words, scratch.address)
                    self._release(scratch, launch)
            finally:
                if self._translation.statements:
                    self._report_flags()

        return run

    def _report_flags(self) -> None:
        ran = itertools.compress(self._translation.statements, self._flags.raw)
        ctypes.memset(self._flags, 0, len(self._flags))
        self.report_statements(self.file, tuple(itertools.chain(*ran)))

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        """Compiled at the first launch: vLLM's warm-up loads many kernels that never run."""
        address_of = machine.load(self._translation.llvm, self._cache)
        names = ("start", "resume") if self._translation.waits else ("run",)
        return {name: _SIGNATURES[name](address_of(name)) for name in names}

    def _take_turns(self, launch: _Launch) -> None:
        count = math.prod(launch.grid)
        start, resume = self._functions["start"], self._functions["resume"]
        waiting: dict[int, _Scratch] = {}
        started = futile_rounds = 0
        while started < count or waiting:
            futile_rounds += 1
            while started < count and len(waiting) < self._resident:
                scratch = self._scratch()
                program = start(launch.words, scratch.address, started)
                started += 1
                if scratch.status.value == Status.WAITING_AFTER_PROGRESS:
                    waiting[program] = scratch
                else:
                    self._release(scratch, launch)
            for program, scratch in list(waiting.items()):
                resume(program)
                if (status := scratch.status.value) != Status.WAITING:
                    futile_rounds = 0
                    if status != Status.WAITING_AFTER_PROGRESS:
                        self._release(waiting.pop(program), launch)
            if futile_rounds > _FUTILE_ROUNDS:
                raise RuntimeError(
                    f"the kernel {self.name} would hang: {len(waiting)} of its {count} programs "
                    f"wait for each other in vain, and the GPU runs {self._resident} at a time"
                )

    def _scratch(self) -> _Scratch:
        size = self._translation.scratch_bytes
        if _spare and (scratch := _spare.pop()).size >= size:
            return scratch
        return _Scratch(max(size, _LEAST_SCRATCH))

    def _release(self, scratch: _Scratch, launch: _Launch) -> None:
        status, question = scratch.status.value, scratch.last_question[:]
        _spare.append(scratch)
        if status == Status.STRAY:
            raise self._stray(launch, *question)
        if status:
            failure = self._translation.failures[status - Status.FAILED]
            raise RuntimeError(f"device-side assert triggered in the kernel {self.name}: {failure}")

    def _stray(self, launch: _Launch, site: int, address: int, number: int) -> BaseException:
        access, arguments = self._accesses[site], launch.arguments
        if address % access.size == 0 and allocation_at(address, access, arguments, launch.lookup):
            return KeyboardInterrupt()  # it met `_move_window`, where ctypes drops exceptions
        file = os.path.normpath(os.path.join(self.file, access.file))  # noqa: PTH118
        program = tuple(map(int, np.unravel_index(number, launch.grid, order="F")))
        return RuntimeError(
            f"the kernel {self.name} at {file}:{access.line}, in program {program}: "
            + describe(address, access, arguments)
        )

    def _print(self, site: int, address: int, x: int, y: int, z: int) -> None:
        prefix, element, shape = self._translation.prints[site]
        size = math.prod(shape) * DTYPES[element].itemsize
        values = np.frombuffer(ctypes.string_at(address, size), DTYPES[element]).reshape(shape)
        print(f"pid ({x}, {y}, {z}){prefix}", *[values] * bool(size))


def _word_of(element: str, pointee: str | None) -> Callable[[Any], int]:
    """How an argument becomes the 8 bytes in which it is passed."""
    size = DTYPES[pointee or element].itemsize

    def pointer(argument: Pointer) -> int:
        if rest := argument.address % size:
            raise ValueError(f"misaligned address: a pointer to {pointee} is off by {rest}")
        return argument.address

    @functools.lru_cache(maxsize=64)
    def real(text: str) -> int:
        with np.errstate(over="ignore"):
            return int(np.array(float.fromhex(text)).astype(DTYPES[element]).view(f"u{size}"))

    if pointee:
        return pointer
    return (lambda x: real(float(x).hex())) if is_float(element) else lambda x: int(x) % 2**64
