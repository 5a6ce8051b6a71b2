"""The devices that this process sees, and the one that holds its tensors."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .._errors import unsupported
from .._gpus import MASKS, uuid_of
from .._settings import settings

GPU = settings().gpu
DEVICE, CPU = torch.device(GPU.device_type), torch.device("cpu")
RUNTIME = {"rocm": "HIP", "cuda": "CUDA", "xpu": "XPU"}[GPU.accelerator]


@dataclass(eq=False)
class Pool:
    free: list[torch.UntypedStorage] = field(default_factory=list)


@dataclass(eq=False)
class Capture:
    pool: Pool
    steps: list[Callable[[], object]] = field(default_factory=list)
    held: dict[int, object] = field(default_factory=dict)
    # The memory of tensors that have died since the last replay.
    freed: list[tuple[torch.UntypedStorage, torch.dtype]] = field(default_factory=list)


class _Device:
    def __init__(self) -> None:
        self.capacity = settings().memory_bytes
        self.allocated = self.peak = self.current_index = 0
        self.home = torch.device(DEVICE.type, 0)
        self._visible: list[int] = []
        self.is_initialized = self.is_in_bad_fork = self._has_asked_the_driver = False
        self._has_blas = False
        self.capture: Capture | None = None
        self.sync_debug_mode = 0
        os.register_at_fork(after_in_child=self._forked)

    def visible(self) -> list[int]:
        """Their physical indices. The masks count until the first use."""
        if self.is_initialized:
            return self._visible
        found = list(range(settings().gpu_count))
        for names in MASKS[GPU.accelerator]:
            mask = next((os.environ[name] for name in names if name in os.environ), None)
            # Level Zero takes an empty mask for none.
            if mask is not None and (mask or GPU.accelerator != "xpu"):
                found = _chosen_by(mask, found)
        return found

    def count(self) -> int:
        return len(self.visible())

    def count_by_the_driver(self) -> int:
        """That too is a use which no forked child survives, though torch does not report it."""
        self._has_asked_the_driver = True
        return self.count()

    def refuse_after_a_fork(self) -> None:
        if self.is_in_bad_fork:
            kind = GPU.device_type.upper()
            raise RuntimeError(
                f"Cannot re-initialize {kind} in forked subprocess. To use {kind} with "
                "multiprocessing, you must use the 'spawn' start method"
            )

    def initialize(self) -> None:
        self.refuse_after_a_fork()
        self._visible = self.visible()
        if not self._visible:
            raise RuntimeError(f"No {RUNTIME} GPUs are available")
        self.is_initialized = True

    def index_of(self, name: torch.device | str | int) -> int | None:
        """Of the GPU that a `device` argument names, which is thereby put to use."""
        named = torch.device(GPU.device_type, name) if isinstance(name, int) else torch.device(name)
        if named.type != GPU.device_type:
            if named.type in ("cuda", "xpu"):
                raise AssertionError(f"Torch not compiled with {named.type.upper()} enabled")
            return None
        if not self.is_initialized:
            self.initialize()
        index: int = self.current_index if named.index is None else named.index
        if index >= len(self._visible):
            raise RuntimeError(f"{RUNTIME} error: invalid device ordinal {index}")
        return index

    def is_meant_by(self, name: torch.device | str | int) -> bool:
        """Whether a tensor with this `device` argument lies on a GPU."""
        if self.is_initialized and name == self.home:
            return True
        if (index := self.index_of(name)) is None:
            return False
        if index != self.home.index:
            if self.allocated:
                raise unsupported(
                    f"tensors on two GPUs in one process ({self.home} and {DEVICE.type}:{index})",
                    "give each GPU a process of its own",
                )
            self.home = torch.device(DEVICE.type, index)
        return True

    def select(self, index: int) -> None:
        self.current_index = index
        if not self.allocated:
            self.home = torch.device(DEVICE.type, index)

    def refuse_while_capturing(self) -> None:
        if self.capture is not None:
            raise RuntimeError(f"{RUNTIME} error: operation not permitted when stream is capturing")

    def start_blas(self) -> None:
        """The first matrix product creates cuBLAS's handle, which a capture does not permit."""
        if self.capture is not None and not self._has_blas and GPU.accelerator == "cuda":
            raise RuntimeError(
                "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`. "
                "Run the work once before you capture it"
            )
        self._has_blas = True

    def synchronize(self) -> None:
        """The host waits for the device."""
        self.refuse_while_capturing()
        if self.sync_debug_mode == 2:
            raise RuntimeError("called a synchronizing CUDA operation")
        if self.sync_debug_mode:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)

    def _forked(self) -> None:
        self.is_in_bad_fork |= self.is_initialized or self._has_asked_the_driver
        self.is_initialized = False


def _chosen_by(mask: str, among: list[int]) -> list[int]:
    """A driver reads a mask up to its first bad entry."""
    chosen = []
    for entry in map(str.strip, mask.split(",")):
        named = [
            physical
            for index, physical in enumerate(among)
            if entry == str(index)
            or (entry.startswith("GPU-") and f"GPU-{uuid_of(physical)}".startswith(entry))
        ]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


device = _Device()
