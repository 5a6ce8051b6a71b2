"""The one device of this process."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .._gpus import MASKS, UUID
from .._settings import settings

GPU = settings().gpu
DEVICE, CPU = torch.device(GPU.device_type, 0), torch.device("cpu")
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
        self.allocated = self.peak = 0
        self.is_initialized = self.is_in_bad_fork = self._has_asked_the_driver = False
        self.capture: Capture | None = None
        self.sync_debug_mode = 0
        os.register_at_fork(after_in_child=self._forked)

    def count(self) -> int:
        if self.is_initialized:
            return 1
        for names in MASKS[GPU.accelerator]:
            mask = next((os.environ[name] for name in names if name in os.environ), "0")
            # Level Zero takes an empty mask for none.
            first = mask.partition(",")[0].strip() or "0" * (GPU.accelerator == "xpu")
            is_named = first.startswith("GPU-") and f"GPU-{UUID}".startswith(first)
            if first != "0" and not is_named:
                return 0
        return 1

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
        if not self.count():
            raise RuntimeError(f"No {RUNTIME} GPUs are available")
        self.is_initialized = True

    def is_meant_by(self, name: torch.device | str | int) -> bool:
        """Whether a `device` argument names this one. If it does, the device is put to use."""
        if self.is_initialized and name == DEVICE:
            return True
        named = torch.device(GPU.device_type, name) if isinstance(name, int) else torch.device(name)
        if named.type != GPU.device_type:
            if named.type in ("cuda", "xpu"):
                raise AssertionError(f"Torch not compiled with {named.type.upper()} enabled")
            return False
        if not self.is_initialized:
            self.initialize()
        if named.index:
            raise RuntimeError(f"{RUNTIME} error: invalid device ordinal {named.index}")
        return True

    def refuse_while_capturing(self) -> None:
        if self.capture is not None:
            raise RuntimeError(f"{RUNTIME} error: operation not permitted when stream is capturing")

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


device = _Device()
