"""For a process that imports an engine once, and boots each instance of it in a fork.

spec-decode-checks and determinism-kwargs each have this file, and a test keeps the copies equal.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Sequence

# Imports more of the engine, and returns the type of its device.
Stage = Callable[[], str]

_PROBE_SECONDS = 120


def preload(stages: Sequence[Stage]) -> int | None:
    """None if all went well. Otherwise this process is spoilt: how many stages a new one may do."""
    gc.disable()
    for done, stage in enumerate(stages):
        try:
            device = stage()
        except Exception:  # the boot will meet it again, and report it
            return done
        if threading.active_count() > 1 or not _works_in_a_fork(device):
            return done
    # vLLM thaws the heap and collects it at each boot and shutdown, which would copy every page.
    gc.freeze()
    gc.unfreeze = lambda: None
    gc.enable()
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
