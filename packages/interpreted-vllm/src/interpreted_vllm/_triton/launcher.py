"""Hand a launch's arguments to the translated kernel, or to the graph that is being captured."""

from collections.abc import Iterator
from typing import Any

import torch

from .._device import pools
from .._device.memory import expose, exposed_at, is_reachable, span_of
from .._device.state import GPU, RUNTIME, device
from .._kernels.allocations import Pointer, Span
from .._kernels.launch import Grid, Kernel
from .._settings import settings

_Parameters = list[tuple[int, str, Any]]  # each one's index, name and kind


def _at_run_time(signature: dict[str, Any]) -> _Parameters:
    numbered = enumerate(signature.items())
    return [(index, name, kind) for index, (name, kind) in numbered if kind != "constexpr"]


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._parameters = _at_run_time(source.signature)
        self._file = source.fn.fn.__code__.co_filename
        is_vllms = source.fn.fn.__module__.startswith("vllm.")
        self._takes_cpu_tensors = settings().cpu_tensors and not is_vllms
        # HIP counts the threads along an axis in 32 bits.
        threads = metadata.num_warps * GPU.warp_size if GPU.accelerator == "rocm" else 1
        x, y, z = GPU.largest_grid
        self._largest_grid = min(x, (2**32 - 1) // threads), y, z

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: Kernel, *rest: Any) -> None:
        _, metadata, enter_hook, exit_hook, *given = rest
        grid, kernel.file = (int(x), int(y), int(z)), self._file
        self._check(grid, kernel)
        with torch._C.DisableTorchFunction():
            arguments = list(self._passed(self._parameters, given, kernel))
        launch = kernel.prepare(grid, arguments, self._allocation_at)
        if enter_hook is not None:
            enter_hook(metadata)
        if device.capture is None:
            launch()
        else:
            device.capture.steps.append(launch)
        if exit_hook is not None:
            exit_hook(metadata)

    def _check(self, grid: Grid, kernel: Kernel) -> None:
        x, y, z = self._largest_grid
        if min(grid) < 0 or grid[0] > x or grid[1] > y or grid[2] > z:
            raise RuntimeError(
                f"Triton Error [{RUNTIME}]: invalid argument. The kernel {kernel.name} has the "
                f"grid {grid}, and this GPU's ends at {self._largest_grid}"
            )

    def _passed(self, parameters: _Parameters, given: Any, kernel: Kernel) -> Iterator[Any]:
        for index, name, kind in parameters:
            argument = given[index]
            if isinstance(kind, tuple):
                parts = {f"{name}[{number}]": part for number, part in enumerate(kind)}
                yield from self._passed(_at_run_time(parts), argument, kernel)
            elif kind[0] == "*":
                yield self._pointer(index, name, argument, kernel)
            elif kind.startswith("tensordesc"):
                shape, strides = argument.shape, argument.strides
                yield self._pointer(index, name, argument.base, kernel)
                yield from (*shape, *strides, argument.padding == "nan")
                yield from (getattr(argument, "round_f32_to_tf32", False), *shape, *strides)
            else:
                yield argument

    def _pointer(self, index: int, name: str, argument: Any, kernel: Kernel) -> Pointer:
        if argument is None or isinstance(argument, int):
            return Pointer(argument or 0, name=name)
        if not isinstance(argument, torch.Tensor):
            with torch._C._EnableTorchFunction():  # so that the tensor within it is exposed
                return Pointer(int(argument.data_ptr()), name=name)
        address, storage = argument.data_ptr(), argument.untyped_storage()
        if is_reachable(storage):
            device.refuse_after_a_fork()
        elif address and not self._takes_cpu_tensors:
            raise ValueError(
                f"Pointer argument (at {index}) cannot be accessed from Triton (cpu tensor?)"
            )
        if kernel.takes_addresses:
            expose(storage)
        if device.capture is not None:
            pools.hold(argument)
        return Pointer(address, span_of(storage), name)

    def _allocation_at(self, address: int) -> Span | None:
        return exposed_at(address, on_the_host_too=self._takes_cpu_tensors)
