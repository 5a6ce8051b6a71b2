"""NVIDIA's management library, under the real `pynvml`. It answers through C pointers."""

import ctypes
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._gpus import uuid_of
from .._settings import settings
from . import used_bytes

_INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _DRIVER_NOT_LOADED = 2, 3, 6, 9
_UUIDS = [f"GPU-{uuid_of(index)}".encode() for index in range(settings().gpu_count)]


def install(pynvml: ModuleType) -> None:
    vars(pynvml)["nvmlLib"] = _Library()


def _give(pointer: Any, value: object = None, **fields: object) -> None:
    for name, each in (fields or {"value": value}).items():
        setattr(getattr(pointer, "_obj", pointer), name, each)


def _open(index: int, handle: Any) -> int:
    """A handle is a pointer whose address is the index, plus 1."""
    ctypes.cast(handle, ctypes.POINTER(ctypes.c_void_p))[0] = index + 1
    return 0 if index < len(_UUIDS) else _INVALID_ARGUMENT


def _index(handle: Any) -> int:
    return (ctypes.cast(handle, ctypes.c_void_p).value or 1) - 1


def _pci(handle: Any, pci: Any) -> None:
    bus = _index(handle) + 1
    _give(pci, bus=bus, busId=f"00000000:{bus:02}:00.0".encode())


def _memory(handle: Any, memory: Any) -> None:
    total, used = settings().memory_bytes, used_bytes(_index(handle))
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
    "DeviceGetCount": lambda count: _give(count, len(_UUIDS)),
    "DeviceGetHandleByIndex": lambda index, handle: _open(index.value, handle),
    "DeviceGetHandleByUUID": lambda uuid, handle: (
        _open(_UUIDS.index(uuid.value), handle) if uuid.value in _UUIDS else _NOT_FOUND
    ),
    "DeviceGetIndex": lambda handle, index: _give(index, _index(handle)),
    "DeviceGetName": lambda handle, text, size: _give(text, settings().gpu.name.encode()),
    "DeviceGetUUID": lambda handle, text, size: _give(text, _UUIDS[_index(handle)]),
    "DeviceGetCudaComputeCapability": _capability,
    "DeviceGetMemoryInfo": _memory,
    "DeviceGetNumaNodeId": lambda handle, node: _give(node, 0),
    "DeviceGetPciInfo": _pci,
    "DeviceGetP2PStatus": lambda handle, peer, kind, status: None,  # zero: they are linked
}


class _Library:
    def __getattr__(self, symbol: str) -> Callable[..., int]:
        if settings().gpu.accelerator != "cuda":
            return lambda *_: _DRIVER_NOT_LOADED  # so vLLM does not find a real one
        function = _FUNCTIONS.get(symbol.removeprefix("nvml").partition("_v")[0])
        return lambda *arguments: (function(*arguments) or 0) if function else _NOT_SUPPORTED
