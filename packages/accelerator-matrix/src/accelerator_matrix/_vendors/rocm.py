"""AMD devices through the files of the amdgpu driver. Nothing opens /dev/kfd."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelerator_matrix._vendors import (
    Device,
    DeviceQueryError,
    in_wsl,
    read_counters,
    read_text,
    select_by_mask,
    system_path,
)
from accelerator_matrix._vendors.cpu import host_memory

KFD = "/sys/class/kfd/kfd"
MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
FRAME_BUFFER_HEAPS = (1, 2)
# An APU whose partitions show nothing else that would tell them from an MI300X's.
MI300A = 0x74A0


class _Gpu(NamedTuple):
    node: Path
    drm: Path
    uuid: str
    pci_device: int
    target: int


def absence() -> str | None:
    if not system_path("/dev/kfd").exists():
        if in_wsl():
            return "AMD GPUs are not supported under WSL, which has no /dev/kfd"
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
    found = [_describe(index, gpus[index]) for index in _visible(gpus)]
    if any(name in os.environ for name in MASKS):
        return found
    # Most Ryzen processors have graphics, which must not get the tests that are meant for a card.
    return [device for device in found if not device.host] or found


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    # Ids count from the unfiltered list, so the first filter goes. vLLM wants the others equal.
    runtime, hip, cuda = MASKS
    ids = ",".join(device.id for device in devices)
    return {runtime: None, hip: ids, cuda: ids}


def process_memory(device: Device) -> dict[int, int] | None:
    return _process_memory(_gpus()[int(device.id)])


def _process_memory(gpu: _Gpu) -> dict[int, int] | None:
    processes = system_path(KFD) / "proc"
    if not processes.is_dir():
        return None
    gpu_id = read_text(gpu.node / "gpu_id")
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
            uuid = f"GPU-{properties.get('unique_id', 0):016x}"
            model = properties.get("device_id", 0), properties.get("gfx_target_version", 0)
            gpus.append(_Gpu(node, drm, uuid, *model))
    return gpus


def _visible(gpus: list[_Gpu]) -> list[int]:
    runtime, hip, cuda = (os.environ.get(name) for name in MASKS)
    first = select_by_mask(runtime, [gpu.uuid for gpu in gpus])
    second = select_by_mask(cuda if hip is None else hip, [gpus[index].uuid for index in first])
    return [first[position] for position in second]


def _describe(index: int, gpu: _Gpu) -> Device:
    vram, gtt = _figure(gpu, "vram_total"), _figure(gpu, "gtt_total")
    # What HIP reports. The card's own files describe all partitions, or only an APU's carve-out.
    total, total_from = _kfd_size(gpu), f"{gpu.node}/mem_banks"
    if not total:
        if not vram:
            raise DeviceQueryError(
                f"cannot read the memory of AMD GPU {index} from {total_from} or {gpu.drm}"
            )
        total, total_from = vram, f"{gpu.drm}/mem_info_vram_total"
    # An APU with a large carve-out allocates from that, and is then like a card.
    uses_gtt = vram is not None and (total > vram or total == gtt != vram)
    used, free_from = _use(gpu, "gtt_used" if uses_gtt else "vram_used")
    name = read_text(gpu.drm / "product_name") or _architecture(gpu.target)
    host = host_memory() if uses_gtt or gpu.pci_device == MI300A else None
    return Device(
        "rocm", str(index), name, total, max(total - used, 0), total_from, free_from, host
    )


def _architecture(target: int) -> str:
    """Partitions and APUs have no product name. The driver writes gfx942 as 90402."""
    return f"AMD gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"


def _use(gpu: _Gpu, kind: str) -> tuple[int, str]:
    # The first partition has the whole card's files, and the others have none.
    is_whole = read_text(gpu.drm / "current_compute_partition") in ("", "SPX")
    if is_whole and (used := _figure(gpu, kind)) is not None:
        return used, f"the total less {gpu.drm}/mem_info_{kind}"
    if (processes := _process_memory(gpu)) is not None:
        return sum(processes.values()), f"the total less the processes in {KFD}/proc"
    return 0, "the total, as use cannot be read"


def _kfd_size(gpu: _Gpu) -> int:
    banks = map(read_counters, gpu.node.glob("mem_banks/*/properties"))
    return sum(b.get("size_in_bytes", 0) for b in banks if b.get("heap_type") in FRAME_BUFFER_HEAPS)


def _figure(gpu: _Gpu, name: str) -> int | None:
    text = read_text(gpu.drm / f"mem_info_{name}")
    return int(text) if text.isdecimal() else None
