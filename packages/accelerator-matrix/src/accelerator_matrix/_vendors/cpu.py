"""The CPU lane's device is host memory, as far as this process's control groups allow."""

import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from accelerator_matrix._vendors import Device, read_counters, read_text, system_path


def absence() -> str | None:
    return None


def devices() -> list[Device]:
    meminfo = read_counters(system_path("/proc/meminfo"))
    if meminfo:
        total, free = meminfo["MemTotal"] * 1024, meminfo["MemAvailable"] * 1024
    else:
        total = free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit, used in _cgroup_limits():
        total, free = min(total, limit), min(free, max(limit - used, 0))
    return [Device("cpu", "0", f"{platform.machine()} host memory", total, min(free, total))]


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


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """(limit, use) of each limited group above this process. Page cache can be reclaimed."""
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
                yield int(limit), max(int(usage or 0) - cache, 0)


def _lineage(mount: Path, group: str) -> list[Path]:
    # The mount itself is included: in a container it is the container's own group.
    relative = PurePosixPath(group.lstrip("/"))
    return [mount / part for part in (relative, *relative.parents)]
