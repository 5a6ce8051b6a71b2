"""The GPU that `interpreted-vllm run` shows to a command, in place of every real one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl

from accelerator_matrix._vendors import Device, DeviceQueryError, cpu, select_by_mask

VARIABLE = "INTERPRETED_VLLM"
# The GPU that stands for each accelerator in an emulated lane.
GPUS = {"cuda": "h100", "rocm": "mi300x", "xpu": "b60"}
MASKS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}


@dataclass(frozen=True)
class EmulatedGpu:
    name: str
    accelerator: str
    total_bytes: int

    def masked(self) -> str | None:
        """Why the vendor's visibility mask leaves this GPU out, if it does."""
        masks = {name: os.environ[name] for name in MASKS[self.accelerator] if name in os.environ}
        if "HIP_VISIBLE_DEVICES" in masks:
            masks.pop("CUDA_VISIBLE_DEVICES", None)
        for name, mask in masks.items():
            # Level Zero takes an empty mask for none.
            if (mask or self.accelerator != "xpu") and not select_by_mask(mask, [""]):
                return f"{name}={mask!r} hides the emulated {self.name}"
        return None


def emulated_gpu() -> EmulatedGpu | None:
    if not (value := os.environ.get(VARIABLE)):
        return None
    facts = dict(parse_qsl(value, separator=","))
    try:
        if facts["accelerator"] in GPUS:
            return EmulatedGpu(facts["gpu"], facts["accelerator"], int(float(facts["gib"]) * 2**30))
    except (KeyError, ValueError, OverflowError):
        pass
    raise DeviceQueryError(
        f"{VARIABLE}={value!r} describes no GPU. Unset it, and start the command with "
        "`interpreted-vllm run --gpu NAME --`"
    )


@dataclass(frozen=True)
class EmulatedVendor:
    """What a vendor's module would answer, were `gpu` the only one in the machine."""

    accelerator: str
    gpu: EmulatedGpu

    def absence(self) -> str | None:
        if self.accelerator != self.gpu.accelerator:
            return f"interpreted-vllm shows only an emulated {self.gpu.name}"
        return self.gpu.masked()

    def devices(self) -> list[Device]:
        # Its tensors are ordinary memory, so control groups bind them, unlike a driver's.
        [host] = cpu.devices()
        name, size = f"emulated {self.gpu.name}", self.gpu.total_bytes
        source = "interpreted-vllm's --memory"
        return [Device(self.accelerator, "0", name, size, size, source, source, host, True)]

    def visibility_env(self, devices: Sequence[Device]) -> dict[str, str | None]:
        return {}  # There is no other to hide.

    def process_memory(self, device: Device) -> dict[int, int] | None:
        return None  # It shows in the host's.
