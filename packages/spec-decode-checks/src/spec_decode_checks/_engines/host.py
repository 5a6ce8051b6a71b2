"""The processes from which engines are forked, as this one sees them."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import weakref
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from .._model.side import Side
from .._process_tree import ProcessTree
from .._secrets import Secrets
from .engine_log import EngineLog
from .interpreter import python_for

_REAP_SECONDS = 5
_MOST_IDLE = 3  # each holds an import of the engine


class Host:
    """It has one engine at a time."""

    def __init__(self, side: Side, log: Path, secrets: Secrets) -> None:
        self._exit_code: int | None = None
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as handed_over:
            python, env = kept.enter_context(python_for(side))
            self.log = kept.enter_context(contextlib.closing(EngineLog(log, secrets)))
            self._control, remote = multiprocessing.Pipe()
            kept.enter_context(self._control)
            descriptor = handed_over.enter_context(remote).fileno()
            self.tree = ProcessTree(
                [python, "-P", "-u", "-m", f"{__package__}.child", str(descriptor), side.engine],
                env,
                stdin=subprocess.DEVNULL,
                stdout=self.log.descriptor,
                stderr=self.log.descriptor,
                pass_fds=[descriptor],
            )
            kept.callback(self.tree.end)
            self.close = kept.pop_all().close

    def fork(self) -> Connection:
        """Where the host has died, the first call on the connection shows that."""
        self._exit_code = None
        calls, remote = multiprocessing.Pipe()
        with remote, contextlib.suppress(ConnectionError):
            send_handle(self._control, remote.fileno(), self.tree.leader.pid)
        return calls

    def exit_code(self, seconds: float | None = 0) -> int | None:
        """Of its engine, or of the host if that ended first."""
        if self._exit_code is None and self._control.poll(seconds):
            try:
                self._exit_code = self._control.recv()
            except (EOFError, ConnectionError):
                self._exit_code = self.tree.leader.wait()
        return self._exit_code

    def dump_stack(self) -> None:
        with contextlib.suppress(psutil.Error):
            host = psutil.Process(self.tree.leader.pid)
            (host.children() or [host])[-1].send_signal(signal.SIGUSR1)

    def end_engine(self) -> bool:
        """Return once all its processes are gone, with whether the host can fork another."""
        had_one = self.tree.end_descendants()
        has_ended = self.exit_code(_REAP_SECONDS * had_one) is not None
        return has_ended and self.tree.leader.poll() is None


class Hosts:
    """Two sides share a host if they differ only in their engines' arguments."""

    def __init__(self) -> None:
        self._idle: dict[str, Host] = {}
        self.close = weakref.finalize(self, _close_all, self._idle)

    def take(self, side: Side, log: Path, secrets: Secrets) -> tuple[str, Host]:
        own = side.engine, side.python, side.env, side.kwargs.get("dtype")
        key = repr((own, dict(os.environ), sys.path))
        return key, self._idle.pop(key, None) or Host(side, log, secrets)

    def give_back(self, key: str, host: Host) -> None:
        try:
            if host.end_engine() and self.close.alive:
                self._idle.setdefault(key, host)
                if len(self._idle) > _MOST_IDLE:
                    self._idle.pop(next(iter(self._idle))).close()
        finally:
            if self._idle.get(key) is not host:
                host.close()


def _close_all(hosts: dict[str, Host]) -> None:
    with contextlib.ExitStack() as stack:
        for host in hosts.values():
            stack.callback(host.close)
