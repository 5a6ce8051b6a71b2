"""A child with all that it starts, none of which outlives this process.

spec-decode-checks and determinism-kwargs each have this file, and a test keeps the copies equal.
"""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

_KILL_SECONDS = 30
# Its input closes however this process dies. Only then is a Python started, on this file.
_WATCHDOG = 'read -r leader; read -r _; exec "$@" "$leader"'


class ProcessTree:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        # A process that leaves the session and loses its parent still has this variable.
        self._mark = f"PROCESS_TREE_{uuid.uuid4().hex}"
        self._known: set[psutil.Process] = set()
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-P", __file__, self._mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        assert self._watchdog.stdin is not None
        try:
            self.leader: subprocess.Popen[bytes] = subprocess.Popen(
                command, env={**env, self._mark: "1"}, start_new_session=True, **options
            )
        except BaseException:
            self._watchdog.communicate()
            raise
        self._watchdog.stdin.write(b"%d\n" % self.leader.pid)

    def note_members(self) -> None:
        """For those that leave the session and clear their environment as well."""
        self._known = _members(self.leader.pid, self._mark, self._known)

    def end_descendants(self) -> bool:
        """All but the leader. Return whether there were any."""
        return _kill(self.leader.pid, self._mark, self._known, spared=self.leader.pid)

    def end(self, grace: float = 0) -> None:
        """With `grace`, it first gets a Ctrl-C. Return once all have let go of their memory."""
        try:
            if grace and self.leader.poll() is None:
                self.note_members()
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self.leader.pid, signal.SIGINT)
                    self.leader.wait(grace)
        finally:  # Also on a second Ctrl-C.
            _kill(self.leader.pid, self._mark, self._known)
            self.leader.wait()
            self._watchdog.kill()
            self._watchdog.communicate()


def _kill(session: int, mark: str, known: set[psutil.Process], spared: int = -1) -> bool:
    deadline, were_any = time.monotonic() + _KILL_SECONDS, False
    while time.monotonic() < deadline:
        known = {process for process in _members(session, mark, known) if process.pid != spared}
        if not known:
            break
        were_any = True
        for process in known:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)
    return were_any


def _members(session: int, mark: str, known: set[psutil.Process]) -> set[psutil.Process]:
    """The live processes that are in the session, marked or known, with their descendants."""
    found = set(known)
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if os.getsid(pid) == session or mark in process.environ():
                found.add(process)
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


if __name__ == "__main__":
    _kill(int(sys.argv[2] or -1), sys.argv[1], set())
