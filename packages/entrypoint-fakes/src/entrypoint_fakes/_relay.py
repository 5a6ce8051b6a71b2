"""Run a command in the foreground, and pass on to it the signals that this process receives."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SI_KERNEL = 0x80


class SignalRelay:
    """While it is entered, none of those signals can end this process before it has cleaned up."""

    def __enter__(self) -> Self:
        self._child: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        numbers = [getattr(signal, name) for name in _RELAYED if hasattr(signal, name)]
        # What nohup told us to ignore stays ignored, so that the command inherits that.
        self._previous = {
            number: signal.signal(number, self._relay)
            for number in numbers
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def run(self, command: Sequence[str]) -> int:
        """Return the exit status as a shell would: 128 + N after death by signal N."""
        if hasattr(signal, "sigwaitinfo"):
            status = self._run_knowing_the_sender(command)
        else:
            status = self._start(command).wait()
        return status if status >= 0 else 128 - status

    def _start(
        self, command: Sequence[str], prepare: Callable[[], object] | None = None
    ) -> subprocess.Popen[bytes]:
        self._child = subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
        for number in self._early:
            self._child.send_signal(number)
        return self._child

    def _relay(self, number: int, frame: object) -> None:
        if self._child is None:
            self._early.append(number)
        elif number != signal.SIGINT or os.name != "nt":  # Windows tells the child itself.
            self._child.send_signal(number)

    def _run_knowing_the_sender(self, command: Sequence[str]) -> int:
        """A terminal sends Ctrl-C to the command as well. A second one would cut its clean-up."""
        awaited = {*self._previous, signal.SIGCHLD}
        self._previous[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        unblock = partial(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        try:
            child = self._start(command, unblock)
            while child.poll() is None:
                info = signal.sigwaitinfo(awaited)
                typed = info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP
                if info.si_signo != signal.SIGCHLD and not typed:
                    child.send_signal(info.si_signo)
            return child.returncode
        finally:
            unblock()
