"""NVIDIA's management library, under the real `pynvml`. It answers through C pointers."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._gpus import UUID
from .._settings import settings
from . import used_bytes

_INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _DRIVER_NOT_LOADED = 2, 3, 6, 9
_UUID = f"GPU-{UUID}".encode()


def install(pynvml: ModuleType) -> None:
    vars(pynvml)["nvmlLib"] = _Library()


def _give(pointer: Any, value: object = None, **fields: object) -> None:
    for name, each in (fields or {"value": value}).items():
        setattr(getattr(pointer, "_obj", pointer), name, each)


def _memory(handle: Any, memory: Any) -> None:
    total, used = settings().memory_bytes, used_bytes()
    _give(memory, total=total, used=used, free=total - used)


def _capability(handle: Any, *parts: Any) -> None:
    for part, number in zip(parts, settings().gpu.capability, strict=True):
        _give(part, number)


_FUNCTIONS: dict[str, Callable[..., int | None]] = {
    "InitWithFlags": lambda flags: None,
    "Shutdown": lambda: None,
    "SystemGetDriverVersion": lambda text, size: _give(text, b"580.0"),
    "SystemGetCudaDriverVersion": lambda version: _give(version, 13000),
    "SystemGetConfComputeState": lambda state: None,  # all zeros: off
    "DeviceGetCount": lambda count: _give(count, 1),
    "DeviceGetHandleByIndex": lambda index, handle: _INVALID_ARGUMENT if index.value else None,
    "DeviceGetHandleByUUID": lambda uuid, handle: None if uuid.value == _UUID else _NOT_FOUND,
    "DeviceGetIndex": lambda handle, index: _give(index, 0),
    "DeviceGetName": lambda handle, text, size: _give(text, settings().gpu.name.encode()),
    "DeviceGetUUID": lambda handle, text, size: _give(text, _UUID),
    "DeviceGetCudaComputeCapability": _capability,
    "DeviceGetMemoryInfo": _memory,
    "DeviceGetNumaNodeId": lambda handle, node: _give(node, 0),
    "DeviceGetPciInfo": lambda handle, pci: _give(pci, bus=1, busId=b"00000000:01:00.0"),
}


class _Library:
    def __getattr__(self, symbol: str) -> Callable[..., int]:
        if settings().gpu.accelerator != "cuda":
            return lambda *_: _DRIVER_NOT_LOADED  # so vLLM does not find a real one
        function = _FUNCTIONS.get(symbol.removeprefix("nvml").partition("_v")[0])
        return lambda *arguments: (function(*arguments) or 0) if function else _NOT_SUPPORTED
