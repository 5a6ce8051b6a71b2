"""Put the device under this process's torch."""

import ctypes
import functools
import os
import threading
from typing import Any

import torch
from torch.utils._device import DeviceContext

from .._errors import unsupported
from . import collectives, custom_operations, runtime
from .memory import put_on_device
from .mode import Mode, with_mode
from .randomness import Generator
from .state import DEVICE


def install(_: object) -> None:
    runtime.install()
    torch.Generator = Generator
    torch.set_default_device = _set_default_device
    torch.serialization.register_package(0, lambda storage: None, _load_onto_device)
    custom_operations.install()
    _refuse_compiler_backends()
    collectives.install()
    _end_openmp_threads_before_a_fork()
    thread: Any = threading.Thread
    thread._bootstrap_inner = with_mode(thread._bootstrap_inner)
    Mode().__enter__()


def _set_default_device(device: Any) -> None:
    """torch's puts its mode under ours, where it would ask the real CUDA for tensors."""
    torch._GLOBAL_DEVICE_CONTEXT.device_context = None if device is None else DeviceContext(device)


def _load_onto_device(storage: Any, location: str) -> Any:
    if not location.startswith(DEVICE.type):
        return None
    with torch._C.DisableTorchFunction():
        return put_on_device(torch.empty(0, dtype=torch.uint8).set_(storage)).untyped_storage()


def _refuse_compiler_backends() -> None:
    """Dynamo is off, so a backend of one's own would never run, and its tests would pass idly."""
    compile = torch.compile

    @functools.wraps(compile)
    def without_a_backend(*args: Any, **options: Any) -> Any:
        if callable(options.get("backend")):
            raise unsupported("torch.compile with a backend of one's own")
        return compile(*args, **options)

    torch.compile = without_a_backend


def _end_openmp_threads_before_a_fork() -> None:
    """They do the GPU's work, and a forked child would wait for ever for those that it lacks."""
    openmp, end_threads = ctypes.CDLL(torch._C.__file__), 2
    os.register_at_fork(before=lambda: openmp.omp_pause_resource_all(end_threads))
