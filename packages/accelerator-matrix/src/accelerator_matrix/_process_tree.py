"""Find and end every descendant of a test, wherever it went.

Process groups, sessions, parent links and the environment can all be shed: vLLM overwrites the
last with its process titles. So on Linux a test carries a mark in RLIMIT_LOCKS, a limit that the
kernel no longer enforces and that every descendant inherits.
"""

import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Container, Iterable
from contextlib import suppress

_LIBC = ctypes.CDLL(None)
_RLIMIT_LOCKS = 10
_MARKS = range(2**61, 2**62)  # Far from any limit that somebody would set.
_FAMILY_SIZE = 2**24
_USE_LIMIT = (
    sys.platform == "linux" and resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY
)
_FALLBACK_VARIABLE = "ACCELERATOR_MATRIX_MARK"

_TERMINATE_SECONDS = 2.0
_KILL_SECONDS = 30.0
# These leave by themselves when the test does.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


def new_family() -> range:
    """Marks that no other pytest process will use."""
    offset = int.from_bytes(os.urandom(8)) % (len(_MARKS) // _FAMILY_SIZE) * _FAMILY_SIZE
    return _MARKS[offset : offset + _FAMILY_SIZE]


def mark_this_process(mark: int) -> None:
    if _USE_LIMIT:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))
    else:
        os.environ[_FALLBACK_VARIABLE] = str(mark)


def mark_of(pid: int) -> int | None:
    if _USE_LIMIT:
        # Some of conda's Pythons have no resource.prlimit.
        limits = (ctypes.c_uint64 * 2)()
        mark = 0 if _LIBC.prlimit(pid, _RLIMIT_LOCKS, None, limits) else limits[0]
    else:
        import psutil

        try:
            mark = int(psutil.Process(pid).environ().get(_FALLBACK_VARIABLE, 0))
        except (psutil.Error, ValueError):
            return None
    return mark if mark in _MARKS else None


def members(marks: Container[int]) -> set[int]:
    """The live processes that carry one of the marks, and their descendants."""
    marked = [pid for pid in _pids() if (mark := mark_of(pid)) and mark in marks]
    if not marked:
        return set()
    import psutil

    found = set(marked)
    for pid in marked:
        with suppress(psutil.Error):
            # A pytest run inside a test gives its own tests other marks.
            found.update(child.pid for child in psutil.Process(pid).children(recursive=True))
    return set(filter(_is_alive, found))


def end(marks: Container[int]) -> list[str]:
    """End the members, and describe those that would not have left by themselves."""
    pids = members(marks)
    leaks = [text for text in map(_describe, sorted(pids)) if text]
    send(pids, signal.SIGTERM)
    started = time.monotonic()
    while pids:
        waited = time.monotonic() - started
        if waited > _KILL_SECONDS:
            return [*leaks, *(f"pid {pid} survived SIGKILL" for pid in sorted(pids))]
        if waited > _TERMINATE_SECONDS:
            send(pids, signal.SIGKILL)
        time.sleep(0.005 + waited / 20)
        pids = set(filter(_is_alive, pids)) | members(marks)
    return leaks


def is_newest(pid: int) -> bool:
    """Whether nothing at all has been started since this process, which spares a search."""
    try:
        descriptor = os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 32)) == pid
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return False


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _pids() -> list[int]:
    if _USE_LIMIT:
        # This runs after every isolated test: importing psutil would make each fork slower.
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    import psutil

    return psutil.pids()


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        # A zombie's other threads hold its memory until they have exited too.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def _describe(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        command = " ".join(" ".join(process.cmdline()).split())
    except psutil.Error:
        return None
    # A process that is already exiting has no command line.
    if not command or any(helper in command for helper in _HELPERS):
        return None
    return f"pid {pid} ({command[:120]})"
