"""What this machine can run, and why not the rest."""

import sys
from collections.abc import Iterator
from pathlib import Path

from accelerator_matrix._devices import (
    Device,
    DeviceQueryError,
    absence,
    emulated_gpu,
    visible_devices,
)
from accelerator_matrix._lanes import ACCELERATORS
from accelerator_matrix._matrix import LaneError
from accelerator_matrix._matrix.builds import Builds, builds_of
from accelerator_matrix._matrix.selection import select_lanes

GIB = 2**30


def diagnose() -> Iterator[str]:
    missing = {accelerator: absence(accelerator) for accelerator in ACCELERATORS}
    yield "Devices"
    for accelerator, reason in missing.items():
        for line in [f"none: {reason}"] if reason else _devices(accelerator):
            yield f"  {'' if line.startswith(' ') else accelerator:<5} {line}"

    here = builds_of(sys.executable)
    yield "\nBuilds"
    yield f"  this environment: {here}"
    for python in sorted(Path(".nox").glob("engine-*/bin/python")):
        try:
            yield f"  {python.parents[1]}: {builds_of(python.absolute())}"
        except LaneError as error:
            yield f"  {python.parents[1]}: {error}"

    yield "\nLanes"
    for lane in select_lanes():
        yield f"  {lane.name:<11} {_verdict(lane.accelerator, missing[lane.accelerator], here)}"


def _devices(accelerator: str) -> list[str]:
    try:
        devices = visible_devices(accelerator)
    except DeviceQueryError as error:
        return [f"present, but unreadable: {error}"]
    lines = [line for device in devices for line in _describe(device)]
    return lines or ["present, but this environment's torch sees no device"]


def _describe(device: Device) -> Iterator[str]:
    host = device.host
    scarcer = host if host and host.free_bytes <= device.free_bytes else device
    figures = f"{scarcer.free_bytes / GIB:.1f} of {device.total_bytes / GIB:.1f} GiB free"
    yield f"{device.id}: {device.name}, {figures}{', shared with the host' if host else ''}"
    yield f"   total: {device.total_from}"
    yield f"   free:  {scarcer.free_from}"


def _verdict(accelerator: str, missing: str | None, here: Builds) -> str:
    if not missing and accelerator != "cpu" and (gpu := emulated_gpu()):
        missing = f"the {gpu.name} is emulated"
    if missing:
        return f"only with --emulate{', also with --vllm current' * here.can_emulate}: {missing}"
    if problem := here.mismatch(accelerator):
        return f"can run in an environment of its own (in this one, {problem})"
    if here.missing_tools:
        return f"can run in an environment of its own (this one lacks {here.missing_tools[0]})"
    return "can run, also with --vllm current"
