"""The CPU lane's device is host memory, as far as this process's control groups allow."""

import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from accelerator_matrix._vendors import Device, read_counters, read_text, system_path


def absence() -> str | None:
    return None


def devices() -> list[Device]:
    host = host_memory()
    for file, limit, used in _cgroup_limits():
        if limit < host.total_bytes:
            host = replace(host, total_bytes=limit, total_from=str(file))
        if (free := max(limit - used, 0)) < host.free_bytes:
            host = replace(host, free_bytes=free, free_from=f"{file}, less the group's use")
    return [host]


def host_memory() -> Device:
    """The whole machine's memory. A control group does not limit what a GPU driver allocates."""
    name = f"{platform.machine()} host memory"
    if meminfo := read_counters(system_path("/proc/meminfo")):
        total, free = meminfo["MemTotal"] * 1024, meminfo["MemAvailable"] * 1024
        sources = "MemTotal in /proc/meminfo", "MemAvailable in /proc/meminfo"
        return Device("cpu", "0", name, total, min(free, total), *sources)
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Device("cpu", "0", name, total, total, "sysconf", "the total, as use cannot be read")


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    return {}


def process_memory(device: Device) -> dict[int, int] | None:
    """Resident memory without mapped files, which `free_bytes` counts as free too."""
    page = os.sysconf("SC_PAGE_SIZE")
    usage = {}
    for process in system_path("/proc").glob("[0-9]*"):
        if pages := read_text(process / "statm").split():
            usage[int(process.name)] = (int(pages[1]) - int(pages[2])) * page
    return usage or None


def _cgroup_limits() -> Iterator[tuple[Path, int, int]]:
    """(file, limit, use) of each limited group above this process. Page cache counts as free."""
    for line in read_text(system_path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, limit_file, usage_file, prefix = "", "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, prefix = "memory", "total_"
            limit_file, usage_file = "memory.limit_in_bytes", "memory.usage_in_bytes"
        else:
            continue
        for folder in _lineage(system_path("/sys/fs/cgroup") / mount, group):
            limit, usage = read_text(folder / limit_file), read_text(folder / usage_file)
            if limit.isdigit():
                stat = read_counters(folder / "memory.stat")
                cache = stat.get(f"{prefix}active_file", 0) + stat.get(f"{prefix}inactive_file", 0)
                yield folder / limit_file, int(limit), max(int(usage or 0) - cache, 0)


def _lineage(mount: Path, group: str) -> list[Path]:
    # The mount itself is included: in a container it is the container's own group.
    relative = PurePosixPath(group.lstrip("/"))
    return [mount / part for part in (relative, *relative.parents)]
