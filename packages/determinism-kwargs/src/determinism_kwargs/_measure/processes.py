"""End a child with all that it started, and say how it went."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_TAIL_BYTES = 2**16


def end_session(leader: "subprocess.Popen[Any]", *, grace: float = 0) -> None:
    """End a process that leads its own session. With `grace`, it first gets a Ctrl-C."""
    descendants = []
    try:
        if leader.poll() is None:
            with suppress(psutil.Error, ProcessLookupError, subprocess.TimeoutExpired):
                descendants = psutil.Process(leader.pid).children(recursive=True)
                if grace:
                    os.killpg(leader.pid, signal.SIGINT)
                    leader.wait(grace)
    finally:  # Also on a second Ctrl-C.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        leader.wait()


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def tail(log: Path, lines: int = 25) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
