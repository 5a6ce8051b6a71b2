"""Intel devices: presence from sysfs, memory from the runtime in a throwaway process."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from accelerator_matrix._vendors import (
    Device,
    DeviceQueryError,
    in_wsl,
    mask_entries,
    read_text,
    system_path,
)

MASK = "ZE_AFFINITY_MASK"
INTEL = "0x8086"
QUERY_SECONDS = 120

# Whether a card is one device or one for each tile is the runtime's choice, so ask the runtime.
QUERY = Path(__file__).with_name("xpu_query.py")


def absence() -> str | None:
    for render in system_path("/sys/class/drm").glob("renderD*"):
        card = (render / "device").resolve()
        # Integrated graphics sit on bus 0. They would give most laptops an XPU lane.
        discrete = not card.name.startswith("0000:00:02.")
        usable = os.access(system_path(f"/dev/dri/{render.name}"), os.R_OK | os.W_OK)
        if read_text(card / "vendor") == INTEL and discrete and usable:
            return None
    if in_wsl():
        return "Intel GPUs are not supported under WSL, whose /dev/dri does not show them"
    return "no discrete Intel GPU under /dev/dri that this user may open"


def devices() -> list[Device]:
    try:
        query = subprocess.run(
            [sys.executable, "-P", QUERY], capture_output=True, text=True, timeout=QUERY_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise DeviceQueryError(f"torch.xpu did not answer within {QUERY_SECONDS} s") from None
    if query.returncode:
        cause = query.stderr.strip().rpartition("\n")[2] or f"exit status {query.returncode}"
        raise DeviceQueryError(f"an XPU build of torch is needed to read XPU memory ({cause})")
    rows = json.loads(query.stdout.splitlines()[-1])
    return [
        Device("xpu", device_id, *row)
        for device_id, row in zip(_ids(len(rows)), rows, strict=False)
    ]


def visibility_env(devices: Sequence[Device]) -> dict[str, str | None]:
    return {MASK: ",".join(device.id for device in devices)}


def process_memory(device: Device) -> dict[int, int] | None:
    return None


def _ids(count: int) -> list[str]:
    mask = os.environ.get(MASK)
    if not mask:
        return [str(index) for index in range(count)]
    # Level Zero's mask filters and does not reorder. An entry is `device` or `device.tile`.
    return sorted(set(mask_entries(mask)), key=lambda id_: [p.zfill(4) for p in id_.split(".")])
