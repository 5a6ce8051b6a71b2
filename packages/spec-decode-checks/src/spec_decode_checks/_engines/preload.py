"""Import as much of an engine as leaves a fork of this process able to use the device."""

import os
import signal
import threading

from .registry import BUILT_IN, driver_in

_PROBE_SECONDS = 120


def preload(engine: str, most_stages: int) -> int | None:
    """None if all went well. Otherwise this process is spoilt: how many stages a new one may do."""
    stages = driver_in(BUILT_IN[engine]).imports if engine in BUILT_IN else ()
    for done, stage in enumerate(stages[:most_stages]):
        try:
            device = stage()
        except Exception:  # the boot will meet it again, and report it
            return done
        if threading.active_count() > 1 or not _works_in_a_fork(device):
            return done
    return None


def _works_in_a_fork(device: str) -> bool:
    """Only a trial tells: a driver may have been used without torch knowing of it."""
    if not (child := os.fork()):
        try:
            import torch

            signal.alarm(_PROBE_SECONDS)
            os._exit(int(torch.ones(1, device=device).item() != 1))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
