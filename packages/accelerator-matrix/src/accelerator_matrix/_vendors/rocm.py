"""AMD devices through the files of the amdgpu driver. Nothing opens /dev/kfd."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelerator_matrix._vendors import (
    Device,
    DeviceQueryError,
    read_counters,
    read_text,
    select_by_mask,
    system_path,
)

KFD = "/sys/class/kfd/kfd"
MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


class _Gpu(NamedTuple):
    node: Path
    drm: Path
    uuid: str


def absence() -> str | None:
    if not system_path("/dev/kfd").exists():
        return "no ROCm driver (/dev/kfd does not exist)"
    if not _usable("/dev/kfd"):
        return "no permission to use /dev/kfd (join the group that owns it, usually render)"
    gpus = _gpus()
    if not gpus:
        return "the amdgpu driver has no GPU that this user may open"
    if not _visible(gpus):
        masks = " ".join(f"{name}={os.environ[name]!r}" for name in MASKS if name in os.environ)
        return f"{masks} selects no AMD GPU"
    return None


def devices() -> list[Device]:
    gpus = _gpus()
    return [_describe(index, gpus[index]) for index in _visible(gpus)]


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    # Ids count from the unfiltered list, so the first filter goes. vLLM wants the others equal.
    runtime, hip, cuda = MASKS
    ids = ",".join(device.id for device in devices)
    return {runtime: None, hip: ids, cuda: ids}


def process_memory(device: Device) -> dict[int, int] | None:
    processes = system_path(KFD) / "proc"
    if not processes.is_dir():
        return None
    gpu_id = read_text(_gpus()[int(device.id)].node / "gpu_id")
    return {
        int(process.name): int(used)
        for process in processes.glob("[0-9]*")
        if (used := read_text(process / f"vram_{gpu_id}"))
    }


def _usable(device_file: str) -> bool:
    return os.access(system_path(device_file), os.R_OK | os.W_OK)


def _gpus() -> list[_Gpu]:
    """The GPUs in the runtime's order. A container lists the host's, but can open only its own."""
    gpus = []
    nodes = (system_path(KFD) / "topology/nodes").glob("[0-9]*")
    for node in sorted(nodes, key=lambda node: int(node.name)):
        properties = read_counters(node / "properties")
        render = f"renderD{properties.get('drm_render_minor')}"
        if properties.get("simd_count") and _usable(f"/dev/dri/{render}"):
            drm = system_path(f"/sys/class/drm/{render}/device")
            gpus.append(_Gpu(node, drm, f"GPU-{properties.get('unique_id', 0):016x}"))
    return gpus


def _visible(gpus: list[_Gpu]) -> list[int]:
    runtime, hip, cuda = (os.environ.get(name) for name in MASKS)
    first = select_by_mask(runtime, [gpu.uuid for gpu in gpus])
    second = select_by_mask(cuda if hip is None else hip, [gpus[index].uuid for index in first])
    return [first[position] for position in second]


def _describe(index: int, gpu: _Gpu) -> Device:
    total, used = (read_text(gpu.drm / f"mem_info_vram_{kind}") for kind in ("total", "used"))
    if not (total and used):
        raise DeviceQueryError(f"cannot read the memory of AMD GPU {index} from {gpu.drm}")
    name = read_text(gpu.drm / "product_name") or read_text(gpu.node / "name") or "AMD GPU"
    return Device("rocm", str(index), name, int(total), max(int(total) - int(used), 0))
