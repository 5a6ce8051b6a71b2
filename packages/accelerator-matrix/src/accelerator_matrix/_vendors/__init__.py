"""One module for each accelerator, behind `_devices`. None imports torch."""

from dataclasses import dataclass, field
from pathlib import Path

# Where /sys, /proc and /dev are looked for. Tests point it at a stand-in.
ROOT = Path("/")


@dataclass(frozen=True)
class Device:
    """A device and its memory at one moment. `id` does not depend on the visibility mask."""

    accelerator: str
    id: str
    name: str
    total_bytes: int
    free_bytes: int
    # Where the two figures were read, for `doctor`.
    total_from: str = field(default="", compare=False)
    free_from: str = field(default="", compare=False)
    # The host's memory, if the device allocates from that. It then limits the device as well.
    host: "Device | None" = None
    emulated: bool = False


class DeviceQueryError(RuntimeError):
    """The hardware is there, but its driver would not describe it."""


def system_path(path: str) -> Path:
    return ROOT / path.lstrip("/")


def read_text(path: Path) -> str:
    """A kernel file's text, or "" where this kernel lacks it or this process may not read it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_counters(path: Path) -> dict[str, int]:
    """Parse the kernel's `name value` and `name: value unit` lines."""
    rows = (line.split() for line in read_text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def in_wsl() -> bool:
    return "microsoft" in read_text(system_path("/proc/sys/kernel/osrelease")).lower()


def mask_entries(mask: str) -> list[str]:
    return [entry.strip() for entry in mask.split(",")]


def select_by_mask(mask: str | None, uuids: list[str]) -> list[int]:
    """The positions that a CUDA-style mask selects, in its order.

    An entry is a position or a unique prefix of a UUID. The list ends at the first invalid entry.
    """
    if mask is None:
        return list(range(len(uuids)))
    selected: list[int] = []
    for entry in mask_entries(mask):
        if entry.isdecimal():
            matches = [int(entry)] if int(entry) < len(uuids) else []
        elif entry.startswith("GPU-"):
            matches = [i for i, uuid in enumerate(uuids) if uuid.lower().startswith(entry.lower())]
        else:
            matches = []
        if len(matches) != 1 or matches[0] in selected:
            break
        selected += matches
    return selected
