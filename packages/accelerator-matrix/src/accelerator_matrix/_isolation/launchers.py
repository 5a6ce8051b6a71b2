"""Start a test's process by fork, spawn or forkserver.

multiprocessing is not used for it: its forkserver is one for the whole process, so a test's own
workers would be preloaded too, and would not be the test's descendants.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import astuple
from typing import Any, NamedTuple

import pytest

from accelerator_matrix import _process_tree, _pytest_internals
from accelerator_matrix._isolation import child, lifecycle
from accelerator_matrix._isolation.case import Case
from accelerator_matrix._isolation.channel import Channel, plain
from accelerator_matrix._isolation.choices import Choices
from accelerator_matrix._isolation.order import Files, Order, read_text
from accelerator_matrix._isolation.process_group import ProcessGroup
from accelerator_matrix._settings import Settings

_SERVER_EXIT_SECONDS = 30


class LaunchError(Exception):
    """No process could be started for the test."""


class Process(NamedTuple):
    pid: int
    channel: Channel
    # The exit status, negative for a signal, or None while it runs. Blocks if given True.
    status: Callable[[bool], int | None]
    # Readable once the process has exited.
    exit_descriptor: int | None


class Launcher:
    """Starts processes one at a time, and keeps the watchdog that outlives this process."""

    def __init__(self, config: pytest.Config, choices: Choices) -> None:
        self._config, self._settings, self._choices = config, Settings.of(config), choices
        self._resources = ExitStack()
        self._group = self._resources.enter_context(closing(ProcessGroup()))
        self._family = _process_tree.new_family()
        self._marks = iter(self._family)
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._server: _Server | None = None
        self._server_error: str | None = None
        # A child that made its own would remove the folders of earlier runs, or --basetemp.
        self._base_temp = _pytest_internals.base_temp(config)
        _pytest_internals.share_log_file(config)
        self.files = Files(self._scratch_file(), self._scratch_file(), self._scratch_file())

    def new_mark(self) -> int:
        return next(self._marks)

    def start(
        self, item: pytest.Item, case: Case | None, order: Order, cleanup: ExitStack
    ) -> Process:
        try:
            return self._start(item, case, order._replace(group=self._group.id()), cleanup)
        except OSError as error:
            raise LaunchError(f"Cannot start a process for the test: {error}") from None

    def _start(
        self, item: pytest.Item, case: Case | None, order: Order, cleanup: ExitStack
    ) -> Process:
        self._keep_watchdog()
        self.files.clear()
        method = self._settings.lane.start_method
        if method == "forkserver":
            server = self._ready_server()
        ours, theirs = socket.socketpair()
        channel = Channel(cleanup.enter_context(ours))
        with theirs:
            if method == "fork":
                return self._fork(item, order, channel, theirs, cleanup)
            if method == "spawn":
                process = self._spawn(order, channel, theirs, cleanup)
            else:
                order = order._replace(env=server.environment_changes() | order.env)
                process = server.fork(channel, theirs)
        assert case
        with suppress(OSError):  # It died at once, and its exit status will say how.
            channel.send(tuple(order), plain(case))
        return process

    def close(self) -> None:
        if self._server:
            self._server.close()
        _process_tree.end(self._family)
        self._drop_watchdog()
        self._resources.close()

    def _scratch_file(self) -> int:
        return self._resources.enter_context(tempfile.TemporaryFile()).fileno()

    def _fork(
        self,
        item: pytest.Item,
        order: Order,
        channel: Channel,
        theirs: socket.socket,
        cleanup: ExitStack,
    ) -> Process:
        def work() -> None:
            channel.socket.close()
            assert self._watchdog and self._watchdog.stdin  # noqa: PT018
            self._watchdog.stdin.close()
            _pytest_internals.forget_inherited_fixtures(item.session)
            child.Child(self._config, Channel(theirs), self.files, order).run(lambda: item)

        def status(block: bool) -> int | None:
            exited, code = os.waitpid(pid, 0 if block else os.WNOHANG)
            return os.waitstatus_to_exitcode(code) if exited else None

        pid = lifecycle.fork(work)
        return Process(pid, channel, status, _exit_descriptor(pid, cleanup))

    def _spawn(
        self, order: Order, channel: Channel, theirs: socket.socket, cleanup: ExitStack
    ) -> Process:
        env = {name: value for name, value in (os.environ | order.env).items() if value is not None}
        popen = self._start_session(channel, theirs, order.mark, env, preload=None)
        return Process(
            popen.pid,
            channel,
            lambda block: popen.wait() if block else popen.poll(),
            _exit_descriptor(popen.pid, cleanup),
        )

    def _ready_server(self) -> "_Server":
        if self._server and self._server.popen.poll() is not None:
            self._server.close()
            self._server = None
        if not self._server and not self._server_error:
            ours, theirs = socket.socketpair()
            control, env = Channel(ours), dict(os.environ)
            with theirs:
                preload = self._settings.preload
                popen = self._start_session(control, theirs, self.new_mark(), env, preload)
            self._server = _Server(popen, control, env)
            if (answer := control.receive()) is None:
                popen.wait()
                output = read_text(self.files.stdout) + read_text(self.files.stderr)
                raise LaunchError(f"The forkserver did not start.\n{output}")
            self._server.is_idle = True
            self._server_error = answer[0]
        if self._server_error:
            raise LaunchError(self._server_error)
        assert self._server
        return self._server

    def _start_session(
        self,
        channel: Channel,
        theirs: socket.socket,
        mark: int,
        env: dict[str, str],
        preload: list[str] | None,
    ) -> "subprocess.Popen[bytes]":
        from accelerator_matrix._isolation.fresh_session import Invocation

        started = self._config.invocation_params
        with ExitStack() as stack:
            terminal = (os.dup(1), os.dup(2))
            for descriptor in terminal:
                stack.callback(os.close, descriptor)
            popen = _start_python(
                "fresh_session",
                [theirs.fileno()],
                process_group=0,
                cwd=started.dir,
                env=env,
                stdout=self.files.stdout,
                stderr=self.files.stderr,
                pass_fds=[theirs.fileno(), *self.files, *terminal],
            )
        theirs.close()
        invocation = Invocation(
            args=[os.fspath(arg) for arg in started.args],
            plugins=[plugin for plugin in started.plugins or () if isinstance(plugin, str)],
            argv=sys.argv,
            choices=self._choices,
            workerinput=getattr(self._config, "workerinput", None),
            base_temp=self._base_temp,
            lane=astuple(self._settings.lane),
            hardware=self._settings.hardware,
            mark=mark,
            files=self.files,
            terminal=terminal,
            preload=preload,
        )
        with suppress(OSError):
            channel.send(*plain(invocation))
        return popen

    def _keep_watchdog(self) -> None:
        if self._watchdog is None or self._watchdog.poll() is not None:
            self._drop_watchdog()
            self._watchdog = _start_python(
                "watchdog",
                [os.getpid(), self._family[0], self._family[-1]],
                start_new_session=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def _drop_watchdog(self) -> None:
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()


class _Server:
    """The parent's side of a forkserver."""

    def __init__(
        self, popen: "subprocess.Popen[bytes]", control: Channel, env: dict[str, str]
    ) -> None:
        self.popen, self._control, self._env = popen, control, env
        self.is_idle = False

    def environment_changes(self) -> dict[str, str | None]:
        now = dict(os.environ)
        return {k: now.get(k) for k in now | self._env if now.get(k) != self._env.get(k)}

    def fork(self, channel: Channel, theirs: socket.socket) -> Process:
        socket.send_fds(self._control.socket, [b"f"], [theirs.fileno()])
        if (answer := self._control.receive()) is None:
            self.popen.wait()
            raise LaunchError("The forkserver died.")
        pid = answer[0]

        def status(block: bool) -> int | None:
            answers = [self._control.receive()] if block else self._control.receive_ready()
            if answers and answers[0]:
                return int(answers[0][0])
            if not self._control.at_end:
                return None
            self.popen.wait()
            _process_tree.send([pid], signal.SIGKILL)
            return -signal.SIGKILL  # Nobody is left to say how the test would have exited.

        return Process(pid, channel, status, self._control.socket.fileno())

    def close(self) -> None:
        self._control.socket.close()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(_SERVER_EXIT_SECONDS if self.is_idle else 0)
        self.popen.kill()
        self.popen.wait()


def _start_python(module: str, args: Sequence[int], **options: Any) -> "subprocess.Popen[bytes]":
    """Run a sibling module's `main`, with this interpreter's flags and path."""
    path = [os.fspath(entry) for entry in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; from {__package__}.{module} import main; main()"
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    command = [sys.executable, *flags, "-c", code, *map(str, args)]
    return subprocess.Popen(command, **options)


def _exit_descriptor(pid: int, cleanup: ExitStack) -> int | None:
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None
    cleanup.callback(os.close, descriptor)
    return descriptor
