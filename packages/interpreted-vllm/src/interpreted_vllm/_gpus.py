"""The GPUs that can be emulated. A new one of these vendors is one row."""

# ruff: noqa: E501

from typing import NamedTuple

_KIB, _MIB, _INT_MAX = 2**10, 2**20, 2**31 - 1


class Gpu(NamedTuple):
    accelerator: str
    name: str
    architecture: str
    capability: tuple[int, int]
    compute_units: int
    warp_size: int
    shared_bytes: int  # the most that one program may have
    l2_bytes: int
    pci_device: int
    largest_grid: tuple[int, int, int]

    @property
    def device_type(self) -> str:
        """ROCm's torch calls its devices "cuda" too."""
        return "xpu" if self.accelerator == "xpu" else "cuda"


# fmt: off
GPUS = {
    "mi300x": Gpu("rocm", "AMD Instinct MI300X", "gfx942", (9, 4), 304, 64, 64 * _KIB, 4 * _MIB, 0x74A1, (_INT_MAX, 65536, 65536)),
    "mi355x": Gpu("rocm", "AMD Instinct MI355X", "gfx950", (9, 5), 256, 64, 160 * _KIB, 4 * _MIB, 0x75A3, (_INT_MAX, 65536, 65536)),
    "h100": Gpu("cuda", "NVIDIA H100 80GB HBM3", "sm90", (9, 0), 132, 32, 227 * _KIB, 50 * _MIB, 0x2330, (_INT_MAX, 65535, 65535)),
    "b60": Gpu("xpu", "Intel(R) Arc(TM) Pro B60 Graphics", "bmg", (20, 1), 160, 32, 128 * _KIB, 18 * _MIB, 0xE211, (_INT_MAX, _INT_MAX, _INT_MAX)),
}
# fmt: on

# The variables that hide devices. Of those in one group, the first that is set counts.
MASKS: dict[str, list[tuple[str, ...]]] = {
    "rocm": [("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")],
    "cuda": [("CUDA_VISIBLE_DEVICES",)],
    "xpu": [("ZE_AFFINITY_MASK",)],
}
MOST_GPUS = 8


def uuid_of(physical_index: int) -> str:
    return f"{physical_index:08}-0000-4000-8000-000000000001"
