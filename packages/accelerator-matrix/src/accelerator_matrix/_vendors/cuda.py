"""NVIDIA devices through NVML, which creates no CUDA context.

The library is called through ctypes because a lane looks for its hardware before it installs
anything.
"""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from accelerator_matrix._vendors import Device, DeviceQueryError, mask_entries, select_by_mask

LIBRARY = "libnvidia-ml.so.1"
MASK = "CUDA_VISIBLE_DEVICES"
VALUE_NOT_AVAILABLE = 2**64 - 1
TEXT_BYTES = 96
MAX_PROCESSES = 1024


class _Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


class _Process(ctypes.Structure):
    _fields_ = [
        ("pid", ctypes.c_uint),
        ("used_bytes", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    ]


class _Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
        except OSError:
            raise DeviceQueryError(f"no NVIDIA driver ({LIBRARY} was not found)") from None

    def call(self, function: str, *arguments: Any) -> None:
        try:
            status = getattr(self._library, function)(*arguments)
        except AttributeError:
            raise DeviceQueryError(f"the NVIDIA driver is too old to have {function}") from None
        if status:
            describe = self._library.nvmlErrorString
            describe.restype = ctypes.c_char_p
            raise DeviceQueryError(f"{function} failed: {describe(status).decode()}")

    def handle(self, device_id: str) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        if device_id.isdecimal():
            self.call("nvmlDeviceGetHandleByIndex_v2", int(device_id), ctypes.byref(handle))
        else:
            self.call("nvmlDeviceGetHandleByUUID", device_id.encode(), ctypes.byref(handle))
        return handle

    def text(self, function: str, device_id: str) -> str:
        buffer = ctypes.create_string_buffer(TEXT_BYTES)
        self.call(function, self.handle(device_id), buffer, TEXT_BYTES)
        return buffer.value.decode()

    def visible_ids(self) -> list[str]:
        """NVML ignores the mask, so it is applied here."""
        mask = os.environ.get(MASK)
        if mask and mask.startswith("MIG-"):
            instances = mask_entries(mask)
            for instance in instances:
                self.handle(instance)  # Raises for an instance that does not exist.
            return instances
        count = ctypes.c_uint()
        self.call("nvmlDeviceGetCount_v2", ctypes.byref(count))
        uuids = [self.text("nvmlDeviceGetUUID", str(index)) for index in range(count.value)]
        return [str(index) for index in select_by_mask(mask, uuids)]

    def describe(self, device_id: str) -> Device:
        memory = _Memory()
        self.call("nvmlDeviceGetMemoryInfo", self.handle(device_id), ctypes.byref(memory))
        name = self.text("nvmlDeviceGetName", device_id)
        return Device("cuda", device_id, name, memory.total, memory.free)


@contextmanager
def _open_nvml() -> Iterator[_Nvml]:
    nvml = _Nvml()
    nvml.call("nvmlInit_v2")
    try:
        yield nvml
    finally:
        nvml.call("nvmlShutdown")


def absence() -> str | None:
    try:
        with _open_nvml() as nvml:
            if nvml.visible_ids():
                return None
    except DeviceQueryError as error:
        return str(error)
    if MASK in os.environ:
        return f"{MASK}={os.environ[MASK]!r} selects no NVIDIA GPU"
    return "the NVIDIA driver reports no GPU"


def driver_cuda_major() -> int | None:
    """The newest CUDA that the driver supports, or None if it does not say."""
    version = ctypes.c_int()
    try:
        with _open_nvml() as nvml:
            nvml.call("nvmlSystemGetCudaDriverVersion_v2", ctypes.byref(version))
    except DeviceQueryError:
        return None
    return version.value // 1000


def devices() -> list[Device]:
    with _open_nvml() as nvml:
        return [nvml.describe(device_id) for device_id in nvml.visible_ids()]


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    # NVML numbers devices by bus; CUDA's default is fastest first.
    return {MASK: ",".join(device.id for device in devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def process_memory(device: Device) -> dict[int, int] | None:
    count, table = ctypes.c_uint(MAX_PROCESSES), (_Process * MAX_PROCESSES)()
    try:
        with _open_nvml() as nvml:
            handle = nvml.handle(device.id)
            nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, ctypes.byref(count), table)
    except DeviceQueryError:
        return None
    usage = {process.pid: process.used_bytes for process in table[: count.value]}
    return None if VALUE_NOT_AVAILABLE in usage.values() else usage
