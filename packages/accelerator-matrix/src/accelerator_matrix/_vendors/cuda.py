"""NVIDIA devices: whole GPUs, MIG instances, and GPUs that allocate from the host's memory."""

import os
from collections.abc import Sequence
from contextlib import suppress

import pynvml

from accelerator_matrix._vendors import (
    Device,
    DeviceQueryError,
    in_wsl,
    mask_entries,
    nvml,
    select_by_mask,
    system_path,
)
from accelerator_matrix._vendors.cpu import host_memory
from accelerator_matrix._vendors.nvml import open_nvml

MASK = "CUDA_VISIBLE_DEVICES"
MIG = "MIG-"
JETSON_SIGNS = ("/etc/nv_tegra_release", "/sys/class/tegra-firmware")


def absence() -> str | None:
    try:
        if _visible_ids():
            return None
    except DeviceQueryError as error:
        return str(error)
    if MASK in os.environ:
        return f"{MASK}={os.environ[MASK]!r} selects no NVIDIA GPU"
    return "no NVIDIA GPU that this user may open, or only some in MIG mode without an instance"


def driver_cuda_major() -> int | None:
    """The newest CUDA that the driver supports, or None if it does not say."""
    try:
        with open_nvml():
            return int(pynvml.nvmlSystemGetCudaDriverVersion_v2()) // 1000
    except DeviceQueryError:
        return None


def devices() -> list[Device]:
    try:
        with open_nvml():
            return [_describe(device_id) for device_id in _apply_mask()]
    except DeviceQueryError:
        if not _is_jetson():
            raise
        return [_integrated(device_id, "NVIDIA Jetson") for device_id in _visible_ids()]


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    ids = [device.id for device in devices]
    with suppress(DeviceQueryError), open_nvml():
        gpus = nvml.gpus()
        # CUDA does not count a GPU that it may not open, and then only a UUID means one thing.
        if list(gpus) != list(range(len(gpus))):
            ids = [nvml.uuid(nvml.handle(device_id)) for device_id in ids]
    # NVML numbers devices by bus; CUDA's default is fastest first.
    return {MASK: ",".join(ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def process_memory(device: Device) -> dict[int, int] | None:
    try:
        with open_nvml():
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(nvml.handle(device.id))
    except DeviceQueryError:
        return None
    usage = {process.pid: process.usedGpuMemory for process in processes}
    return None if None in usage.values() else usage


def _is_jetson() -> bool:
    """A Jetson has one GPU, and may have no NVML or only a part of it."""
    return any(system_path(sign).exists() for sign in JETSON_SIGNS)


def _visible_ids() -> list[str]:
    try:
        with open_nvml():
            return _apply_mask()
    except DeviceQueryError:
        if not _is_jetson():
            raise
        return [str(index) for index in select_by_mask(os.environ.get(MASK), [""])]


def _apply_mask() -> list[str]:
    """NVML ignores the mask. An id is a GPU's index, or the UUID of a MIG instance."""
    mask, gpus = os.environ.get(MASK), nvml.gpus()
    if mask and mask.startswith(MIG):
        return _named_instances(mask)
    ids: list[str] = []
    for position in select_by_mask(mask, [nvml.uuid(gpu) for gpu in gpus.values()]):
        index = list(gpus)[position]
        instances = nvml.mig_instances(gpus[index])
        # Only the first, which CUDA would take: vLLM mistakes an instance's index for a GPU's.
        ids += [str(index)] if instances is None else map(nvml.uuid, instances[:1])
    return ids


def _named_instances(mask: str) -> list[str]:
    # Compute instances of one GPU instance have the same memory, so one stands for all.
    memory_of = {
        nvml.uuid(instance): (index, pynvml.nvmlDeviceGetGpuInstanceId(instance))
        for index, gpu in nvml.gpus().items()
        for instance in nvml.mig_instances(gpu) or []
    }
    chosen: dict[tuple[int, int], str] = {}
    for entry in mask_entries(mask):
        # The older form, MIG-GPU-uuid/gpu instance/compute instance.
        prefix = nvml.uuid(nvml.handle(entry)) if "/" in entry else entry
        matches = [uuid for uuid in memory_of if uuid.lower().startswith(prefix.lower())]
        if not entry or len(matches) != 1:
            break
        chosen.setdefault(memory_of[matches[0]], matches[0])
    return list(chosen.values())


def _describe(device_id: str) -> Device:
    handle = nvml.handle(device_id)
    name = pynvml.nvmlDeviceGetName(handle)
    total, free = nvml.memory(handle)
    if total:
        source = "NVML, for the MIG instance" if device_id.startswith(MIG) else "NVML"
        return Device("cuda", device_id, name, total, free, source, source)
    if in_wsl():
        raise DeviceQueryError(
            f"NVML gives no memory for {name}, and under WSL /proc/meminfo is not what the GPU "
            "can allocate. Run leased tests on Linux itself"
        )
    return _integrated(device_id, name)


def _integrated(device_id: str, name: str) -> Device:
    host = host_memory()
    source = f"{host.total_from}, as NVML gives no memory for this GPU"
    # It has no limit of its own: the host's free memory is the only one.
    return Device("cuda", device_id, name, host.total_bytes, host.total_bytes, source, source, host)
