"""Hand a launch's arguments to the translated kernel, or to the graph that is being captured."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from .._device.memory import marks
from .._device.state import device
from .._kernels.launch import Kernel
from .._settings import settings

_REACHABLE = {"allocation", "pinned"}


@functools.cache
def _at_run_time(signature: tuple[Any, ...]) -> list[tuple[int, Any]]:
    return [(index, kind) for index, kind in enumerate(signature) if kind != "constexpr"]


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = tuple(source.signature.values())
        is_vllms = source.fn.fn.__module__.startswith("vllm.")
        self._takes_cpu_tensors = settings().cpu_tensors and not is_vllms

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *rest: Any) -> None:
        _, metadata, enter_hook, exit_hook, *given = rest
        grid = int(x), int(y), int(z)
        with torch._C.DisableTorchFunction():
            arguments = list(self._passed_at_run_time(self._signature, given))
        if enter_hook is not None:
            enter_hook(metadata)
        if device.capture is None:
            kernel(grid, arguments)
        else:
            # A GPU's graph keeps only addresses. Here freed memory would go back to the process.
            device.capture.append(lambda alive=given: kernel(grid, arguments))  # type: ignore[misc]
        if exit_hook is not None:
            exit_hook(metadata)

    def _passed_at_run_time(self, signature: tuple[Any, ...], given: Any) -> Iterator[Any]:
        for index, kind in _at_run_time(signature):
            argument = given[index]
            if type(argument) is int:
                yield argument
            elif isinstance(kind, tuple):
                yield from self._passed_at_run_time(kind, argument)
            elif kind[0] == "*":
                yield self._address(index, argument)
            elif kind.startswith("tensordesc"):
                shape, strides = argument.shape, argument.strides
                yield self._address(index, argument.base)
                yield from (*shape, *strides, argument.padding == "nan")
                yield from (getattr(argument, "round_f32_to_tf32", False), *shape, *strides)
            else:
                yield argument

    def _address(self, index: int, argument: Any) -> int:
        if argument is None or isinstance(argument, int):
            return argument or 0
        address = int(argument.data_ptr())
        is_checked = address and isinstance(argument, torch.Tensor) and not self._takes_cpu_tensors
        if is_checked and _REACHABLE.isdisjoint(marks(argument)):
            raise ValueError(
                f"Pointer argument (at {index}) cannot be accessed from Triton (cpu tensor?)"
            )
        return address
