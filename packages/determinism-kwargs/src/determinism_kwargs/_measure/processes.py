"""End a child with all that it started, and say how it went."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_TAIL_BYTES = 2**16
_KILL_SECONDS = 30


def end_session(leader: "subprocess.Popen[Any]", *, grace: float = 0) -> None:
    """End a process that leads its own session. With `grace`, it first gets a Ctrl-C.

    Return once all that it started has let go of its memory, which the next engine needs.
    """
    tree: set[psutil.Process] = set()
    try:
        if grace and leader.poll() is None:
            tree = _members(leader.pid, tree)
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(leader.pid, signal.SIGINT)
                leader.wait(grace)
    finally:  # Also on a second Ctrl-C.
        deadline = time.monotonic() + _KILL_SECONDS
        while (tree := _members(leader.pid, tree)) and time.monotonic() < deadline:
            for process in tree:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.005)
        leader.wait()


def _members(session: int, known: set[psutil.Process]) -> set[psutil.Process]:
    """The live processes of a session and of those known, with their descendants."""
    found = set(known)
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                found.add(psutil.Process(pid))
    for process in list(found):
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return set(filter(_is_alive, found))


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads hold its memory until they have exited too.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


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
