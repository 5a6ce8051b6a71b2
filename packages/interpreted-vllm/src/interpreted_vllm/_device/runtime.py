"""The functions of torch.cuda or torch.xpu, and of torch.accelerator."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import ContextDecorator
from types import SimpleNamespace
from typing import Any

import torch

from .._gpus import uuid_of
from .._settings import settings
from . import graphs, streams
from .randomness import DEFAULT_GENERATOR
from .state import DEVICE, GPU, device

_VERSIONS = {
    "rocm": {"hip": "7.2.0", "rocm": "7.2.0"},
    "cuda": {"cuda": "13.0"},
    "xpu": {"xpu": "20260000"},
}


class _Properties(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]


_IS_AMD = GPU.accelerator == "rocm"
_PROPERTIES = _Properties(
    name=GPU.name,
    total_memory=device.capacity,
    **(
        {
            "device_id": GPU.pci_device,
            "max_compute_units": GPU.compute_units,
            "gpu_eu_count": GPU.compute_units,
            "gpu_subslice_count": GPU.compute_units // 8,
            "max_work_group_size": 1024,
            "local_mem_size": GPU.shared_bytes,
            "sub_group_sizes": [16, 32],
            "has_fp16": True,
            "has_fp64": True,
        }
        if GPU.accelerator == "xpu"
        else {
            "major": GPU.capability[0],
            "minor": GPU.capability[1],
            "gcnArchName": f"{GPU.architecture}:sramecc+:xnack-" if _IS_AMD else GPU.name,
            "multi_processor_count": GPU.compute_units,
            "warp_size": GPU.warp_size,
            "max_threads_per_block": 1024,
            "max_threads_per_multi_processor": 2048,
            "regs_per_multiprocessor": 65536,
            "shared_memory_per_block": GPU.shared_bytes if _IS_AMD else 48 * 1024,
            "shared_memory_per_block_optin": GPU.shared_bytes,
            "shared_memory_per_multiprocessor": GPU.shared_bytes + (0 if _IS_AMD else 1024),
            "L2_cache_size": GPU.l2_bytes,
            "is_integrated": 0,
            "is_multi_gpu_board": 0,
            "pci_domain_id": 0,
            "pci_device_id": 0,
        }
    ),
)


@functools.cache
def _properties(index: int) -> _Properties:
    physical = device.visible()[index]
    return _Properties(**vars(_PROPERTIES), uuid=uuid_of(physical), pci_bus_id=physical + 1)


def _index(*args: Any, **kwargs: Any) -> int:
    """Of the device that a function is given, as its first argument."""
    [named, *_] = [*args, *kwargs.values(), None]
    with torch._C.DisableTorchFunction():
        index = device.index_of(DEVICE if named in (None, -1) else named)
    if index is None:
        raise ValueError(f"Expected a {DEVICE.type} device, but got: {named}")
    return index


def _using(answer: Callable[[], Any]) -> Callable[..., Any]:
    """A function that takes a device, and puts it to use."""

    def function(*args: Any, **kwargs: Any) -> Any:
        _index(*args, **kwargs)
        return answer()

    return function


def _always(value: Any) -> Callable[..., Any]:
    """Each is a function of its own, since Dynamo tells torch's functions apart by identity."""
    return lambda *args, **kwargs: value


class _Selected(ContextDecorator):
    """`with torch.cuda.device(...)`"""

    def __init__(self, device: Any) -> None:
        self.idx = device

    def __enter__(self) -> None:
        self._outer = device.current_index
        device.select(_index(self.idx))

    def __exit__(self, *exception: object) -> None:
        device.select(self._outer)


def _statistics(device_index: object = None) -> dict[str, int]:
    figures = {"current": device.allocated, "peak": device.peak}
    kinds = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
    return {f"{kind}.all.{name}": size for kind in kinds for name, size in figures.items()}


def _set_sync_debug_mode(mode: int | str) -> None:
    levels = ("default", "warn", "error")
    device.sync_debug_mode = levels.index(mode) if isinstance(mode, str) else mode


def _is_available() -> bool:
    asks_nvml = DEVICE.type == "xpu" or os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") == "1"
    return bool(device.count() if asks_nvml else device.count_by_the_driver())


def _of_every_accelerator() -> dict[str, Any]:
    return {
        "is_available": lambda: _is_available(),
        "device_count": lambda: device.count(),
        "synchronize": _using(device.refuse_while_capturing),
        "current_stream": _using(streams.current_stream),
        "set_stream": lambda stream: streams.make_current(stream),
        "empty_cache": _always(None),
        "memory_allocated": lambda *_, **__: device.allocated,
        "memory_reserved": lambda *_, **__: device.allocated,
        "max_memory_allocated": lambda *_, **__: device.peak,
        "max_memory_reserved": lambda *_, **__: device.peak,
        "reset_peak_memory_stats": lambda *_, **__: setattr(device, "peak", device.allocated),
        "reset_accumulated_memory_stats": _always(None),
        "memory_stats": lambda *_, **__: _statistics(),
    }


def _free_and_total() -> tuple[int, int]:
    return device.capacity - device.allocated, device.capacity


def install() -> None:
    _replace(
        torch.accelerator,
        **_of_every_accelerator(),
        current_accelerator=_always(torch.device(DEVICE.type)),
        current_device_index=_using(lambda: device.current_index),
        set_device_index=lambda *args, **kwargs: device.select(_index(*args, **kwargs)),
        device_index=type("device_index", (_Selected,), {}),
        get_memory_info=_using(_free_and_total),
        empty_host_cache=_always(None),
        Graph=graphs.Graph,
    )
    _replace(
        getattr(torch, DEVICE.type),
        **_of_every_accelerator(),
        **{f"{DEVICE.type.upper()}Graph": graphs.Graph},
        _is_compiled=_always(True),
        _is_in_bad_fork=lambda: device.is_in_bad_fork,
        _lazy_init=lambda: device.initialize(),
        _device_count_amdsmi=lambda: device.count(),
        _device_count_nvml=lambda: device.count(),
        _sleep=_always(None),
        init=lambda: device.initialize(),
        is_initialized=lambda: device.is_initialized,
        current_device=_using(lambda: device.current_index),
        set_device=lambda *args, **kwargs: device.select(_index(*args, **kwargs)),
        device=type("device", (_Selected,), {}),
        get_device_properties=lambda *args, **kwargs: _properties(_index(*args, **kwargs)),
        get_device_name=_using(lambda: GPU.name),
        get_device_capability=_using(
            lambda: vars(_PROPERTIES) if DEVICE.type == "xpu" else GPU.capability
        ),
        is_bf16_supported=_always(True),
        mem_get_info=_using(_free_and_total),
        get_allocator_backend=_always("native"),
        ipc_collect=_always(None),
        Stream=streams.Stream,
        Event=streams.Event,
        stream=streams.use,
        default_stream=_using(lambda: streams.DEFAULT_STREAM),
        graph=graphs.capture,
        graph_pool_handle=graphs.pool_handle,
        is_current_stream_capturing=lambda: device.capture is not None,
        get_sync_debug_mode=lambda: device.sync_debug_mode,
        set_sync_debug_mode=_set_sync_debug_mode,
        default_generators=(DEFAULT_GENERATOR,) * settings().gpu_count,
        manual_seed=lambda seed: DEFAULT_GENERATOR.manual_seed(int(seed)),
        manual_seed_all=lambda seed: DEFAULT_GENERATOR.manual_seed(int(seed)),
        initial_seed=lambda: DEFAULT_GENERATOR.initial_seed(),
        get_rng_state=lambda *_, **__: DEFAULT_GENERATOR.get_state(),
        set_rng_state=lambda state, *_, **__: DEFAULT_GENERATOR.set_state(state),
    )
    # A GPU that this machine really has must not be found beside the emulated one.
    other = torch.xpu if DEVICE.type == "cuda" else torch.cuda
    _replace(other, is_available=_always(False), device_count=_always(0))
    _replace(torch.cuda.nvtx, **{n: _always(0) for n in ("range_push", "range_pop", "mark")})
    vars(torch._C).update(
        {
            f"_{DEVICE.type}_getCurrentRawStream": lambda index: streams.current_stream().stream_id,
            f"_{DEVICE.type}_getDeviceCount": lambda: device.count_by_the_driver(),
            "_cuda_clearCublasWorkspaces": _always(None),
            "_host_emptyCache": _always(None),
        }
    )
    if DEVICE.type == "cuda":  # a build without these libraries refuses to choose among them
        chosen = [torch._C._BlasBackend.Default]
        torch._C._set_blas_preferred_backend = chosen.append
        torch._C._get_blas_preferred_backend = lambda: chosen[-1]
    module_of = torch.get_device_module
    torch.get_device_module = lambda device=None: module_of(device or DEVICE.type)
    torch.Stream, torch.Event = streams.Stream, streams.Event
    vars(torch.version).update(
        dict.fromkeys(("cuda", "hip", "rocm", "xpu")) | _VERSIONS[GPU.accelerator]
    )


def _replace(package: Any, **names: Any) -> None:
    """In the package, and in those of its modules that define them."""
    vars(package).update(names)
    for part in ("memory", "random", "streams", "graphs"):
        if module := sys.modules.get(f"{package.__name__}.{part}"):
            vars(module).update({name: names[name] for name in names.keys() & vars(module).keys()})
