"""Which devices this process may use. No query here initialises a device in this process."""

import importlib
from collections.abc import Sequence
from typing import Protocol, cast

from accelerator_matrix._lanes import ACCELERATORS, require_choice
from accelerator_matrix._vendors import Device, DeviceQueryError
from accelerator_matrix._vendors.emulated import EmulatedVendor, emulated_gpu

__all__ = [
    "Device",
    "DeviceQueryError",
    "absence",
    "detect_accelerator",
    "emulated_gpu",
    "process_memory",
    "visibility_env",
    "visible_devices",
]


class _Vendor(Protocol):
    def absence(self) -> str | None: ...
    def devices(self) -> list[Device]: ...
    def visibility_env(self, devices: Sequence[Device]) -> dict[str, str | None]: ...
    def process_memory(self, device: Device) -> dict[int, int] | None: ...


def _vendor(accelerator: str) -> _Vendor:
    require_choice("accelerator", accelerator, ACCELERATORS)
    if accelerator != "cpu" and (gpu := emulated_gpu()):
        return EmulatedVendor(accelerator, gpu)
    return cast(_Vendor, importlib.import_module(f"accelerator_matrix._vendors.{accelerator}"))


def absence(accelerator: str) -> str | None:
    """Why this accelerator cannot be used here, or None if it can. Quick, and needs no torch."""
    return _vendor(accelerator).absence()


def detect_accelerator() -> str:
    """The first of cuda, rocm and xpu that has a visible device, else cpu."""
    return next((name for name in ACCELERATORS if name != "cpu" and not absence(name)), "cpu")


def visible_devices(accelerator: str) -> list[Device]:
    """The devices within the user's visibility mask, with their free memory now.

    Empty where the hardware is absent. `DeviceQueryError` where it is present but unreadable.
    """
    vendor = _vendor(accelerator)
    return [] if vendor.absence() else vendor.devices()


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    """The variables that show a new process only these devices. None means unset."""
    return _vendor(devices[0].accelerator).visibility_env(devices) if devices else {}


def process_memory(device: Device) -> dict[int, int] | None:
    """Bytes on the device by process id, or None where the driver does not say.

    GPU drivers may give the host's process ids, which differ from a container's.
    """
    return _vendor(device.accelerator).process_memory(device)
