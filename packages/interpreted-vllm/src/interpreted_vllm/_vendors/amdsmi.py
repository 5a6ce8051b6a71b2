"""Imported as `amdsmi`, AMD's management library."""

import enum
from typing import Any, TypeVar

from .._gpus import uuid_of
from .._settings import settings
from . import used_bytes

_T = TypeVar("_T")
_HANDLES = [object() for _ in range(settings().gpu_count)]
_OVER_XGMI = {"hops": 1, "type": 2}
_users = 0


class AmdSmiException(Exception):
    pass


class AmdSmiMemoryType(enum.IntEnum):
    VRAM = 0


def amdsmi_init(flags: int = 0) -> None:
    global _users
    _users += 1


def amdsmi_shut_down() -> None:
    global _users
    _users = max(_users - 1, 0)


def amdsmi_get_processor_handles() -> list[object]:
    return _answer(_HANDLES[0], list(_HANDLES))


def amdsmi_get_gpu_asic_info(handle: object) -> dict[str, Any]:
    gpu = settings().gpu
    facts = {
        "market_name": gpu.name,
        "vendor_id": "0x1002",
        "device_id": hex(gpu.pci_device),
        "num_compute_units": gpu.compute_units,
        "target_graphics_version": gpu.architecture,
    }
    return _answer(handle, facts)


def amdsmi_get_gpu_device_uuid(handle: object) -> str:
    return uuid_of(_answer(handle, _HANDLES).index(handle))


def amdsmi_get_gpu_memory_total(handle: object, kind: AmdSmiMemoryType) -> int:
    return _answer(handle, settings().memory_bytes)


def amdsmi_get_gpu_memory_usage(handle: object, kind: AmdSmiMemoryType) -> int:
    return used_bytes(_answer(handle, _HANDLES).index(handle))


def amdsmi_get_gpu_vram_usage(handle: object) -> dict[str, int]:
    used = amdsmi_get_gpu_memory_usage(handle, AmdSmiMemoryType.VRAM)
    return {"vram_total": settings().memory_bytes >> 20, "vram_used": used >> 20}


def amdsmi_topo_get_numa_node_number(handle: object) -> int:
    return _answer(handle, 0)


def amdsmi_topo_get_link_type(handle: object, peer: object) -> dict[str, int]:
    return _answer(handle, {"hops": 0, "type": 0} if handle is peer else _OVER_XGMI)


def _answer(handle: object, answer: _T) -> _T:
    if not _users:
        raise AmdSmiException("AMDSMI_STATUS_NOT_INIT - Device not initialized")
    if handle not in _HANDLES:
        raise AmdSmiException("AMDSMI_STATUS_INVAL - Invalid parameters")
    return answer
