"""NVIDIA's management library, which creates no CUDA context."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from accelerator_matrix._vendors import DeviceQueryError

Handle = Any


@contextmanager
def open_nvml() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        raise DeviceQueryError("no NVIDIA driver (libnvidia-ml.so.1 was not found)") from None
    except pynvml.NVMLError as error:
        raise DeviceQueryError(f"NVML failed: {error}") from None


def uuid(device: Handle) -> str:
    return str(pynvml.nvmlDeviceGetUUID(device))


def handle(index_or_uuid: str) -> Handle:
    if index_or_uuid.isdecimal():
        return pynvml.nvmlDeviceGetHandleByIndex(int(index_or_uuid))
    return pynvml.nvmlDeviceGetHandleByUUID(index_or_uuid)


def gpus() -> dict[int, Handle]:
    """Those that this process may open, by index. The count includes the others."""
    found = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError_NoPermission):
            found[index] = handle(str(index))
    return found


def mig_instances(gpu: Handle) -> list[Handle] | None:
    """Those that this process may see, or None unless the GPU is in MIG mode."""
    try:
        if not pynvml.nvmlDeviceGetMigMode(gpu)[0]:
            return None
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None
    instances = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index))
    return instances


def memory(device: Handle) -> tuple[int, int]:
    """Total and free bytes. Both are 0 for a GPU without memory of its own."""
    with suppress(pynvml.NVMLError_NotSupported):
        info = pynvml.nvmlDeviceGetMemoryInfo(device)
        return info.total, info.free
    return 0, 0
