"""NVIDIA's management library, which creates no CUDA context.

It is called through ctypes because a lane looks for its hardware before it installs anything.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NewType

from accelerator_matrix._vendors import DeviceQueryError

LIBRARY = "libnvidia-ml.so.1"
NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, FUNCTION_NOT_FOUND = 3, 4, 6, 13
VALUE_NOT_AVAILABLE = 2**64 - 1
TEXT_BYTES = 96
MAX_PROCESSES = 1024

Handle = NewType("Handle", ctypes.c_void_p)


class NvmlError(DeviceQueryError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


class _Process(ctypes.Structure):
    _fields_ = [
        ("pid", ctypes.c_uint),
        ("used_bytes", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    ]


class Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
        except OSError:
            raise DeviceQueryError(f"no NVIDIA driver ({LIBRARY} was not found)") from None

    def call(self, function: str, *arguments: Any) -> None:
        try:
            status = getattr(self._library, function)(*arguments)
        except AttributeError:
            message = f"the NVIDIA driver is too old to have {function}"
            raise NvmlError(message, FUNCTION_NOT_FOUND) from None
        if status:
            describe = self._library.nvmlErrorString
            describe.restype = ctypes.c_char_p
            raise NvmlError(f"{function} failed: {describe(status).decode()}", status)

    def number(self, function: str, *arguments: Any) -> int:
        value = ctypes.c_uint()
        self.call(function, *arguments, ctypes.byref(value))
        return value.value

    def text(self, function: str, device: Handle) -> str:
        buffer = ctypes.create_string_buffer(TEXT_BYTES)
        self.call(function, device, buffer, TEXT_BYTES)
        return buffer.value.decode()

    def uuid(self, device: Handle) -> str:
        return self.text("nvmlDeviceGetUUID", device)

    def handle(self, index_or_uuid: str) -> Handle:
        if index_or_uuid.isdecimal():
            return self._handle("nvmlDeviceGetHandleByIndex_v2", int(index_or_uuid))
        return self._handle("nvmlDeviceGetHandleByUUID", index_or_uuid.encode())

    def gpus(self) -> dict[int, Handle]:
        """Those that this process may open, by index. The count includes the others."""
        gpus = {}
        for index in range(self.number("nvmlDeviceGetCount_v2")):
            with _unless(NO_PERMISSION):
                gpus[index] = self.handle(str(index))
        return gpus

    def mig_instances(self, gpu: Handle) -> list[Handle] | None:
        """Those that this process may see, or None unless the GPU is in MIG mode."""
        current, pending = ctypes.c_uint(), ctypes.c_uint()
        with _unless(NOT_SUPPORTED, FUNCTION_NOT_FOUND):
            self.call("nvmlDeviceGetMigMode", gpu, ctypes.byref(current), ctypes.byref(pending))
        if not current.value:
            return None
        instances = []
        for index in range(self.number("nvmlDeviceGetMaxMigDeviceCount", gpu)):
            with _unless(NOT_FOUND, NO_PERMISSION):
                instances.append(self._handle("nvmlDeviceGetMigDeviceHandleByIndex", gpu, index))
        return instances

    def memory(self, device: Handle) -> tuple[int, int]:
        """Total and free bytes. Both are 0 for a GPU without memory of its own."""
        memory = _Memory()
        with _unless(NOT_SUPPORTED):
            self.call("nvmlDeviceGetMemoryInfo", device, ctypes.byref(memory))
        return memory.total, memory.free

    def process_memory(self, device: Handle) -> dict[int, int] | None:
        count, table = ctypes.c_uint(MAX_PROCESSES), (_Process * MAX_PROCESSES)()
        self.call("nvmlDeviceGetComputeRunningProcesses_v3", device, ctypes.byref(count), table)
        usage = {process.pid: process.used_bytes for process in table[: count.value]}
        return None if VALUE_NOT_AVAILABLE in usage.values() else usage

    def _handle(self, function: str, *arguments: Any) -> Handle:
        handle = ctypes.c_void_p()
        self.call(function, *arguments, ctypes.byref(handle))
        return Handle(handle)


@contextmanager
def open_nvml() -> Iterator[Nvml]:
    nvml = Nvml()
    nvml.call("nvmlInit_v2")
    try:
        yield nvml
    finally:
        nvml.call("nvmlShutdown")


@contextmanager
def _unless(*statuses: int) -> Iterator[None]:
    try:
        yield
    except NvmlError as error:
        if error.status not in statuses:
            raise
