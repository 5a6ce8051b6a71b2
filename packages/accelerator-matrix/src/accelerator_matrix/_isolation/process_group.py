"""A process group for isolated tests, which none of them leads.

In pytest's group, a test would get Ctrl-C twice and could signal pytest with `killpg`. As a leader
it could not call `setsid`, nor `setpgrp` if it led a session.
"""

import fcntl
import os
import subprocess
import sys
import termios
from contextlib import suppress


class ProcessGroup:
    """Its leader only waits for this process to end. One that a test has killed is replaced."""

    def __init__(self) -> None:
        self._leader: subprocess.Popen[bytes] | None = None

    def id(self) -> int:
        if self._leader is None or self._leader.poll() is not None:
            self.close()
            self._leader = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        return self._leader.pid

    def close(self) -> None:
        if self._leader:
            with self._leader:
                self._leader.kill()


def join(group: int) -> None:
    os.setpgid(0, group)
    leave_job_control()


def leave_job_control() -> None:
    """Outside the terminal's foreground group, a debugger would be stopped when it reads."""
    with suppress(OSError):
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            fcntl.ioctl(terminal, termios.TIOCNOTTY)
        finally:
            os.close(terminal)
