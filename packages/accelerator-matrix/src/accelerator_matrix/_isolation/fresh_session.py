"""A new interpreter's pytest session. It runs one test (spawn), or forks for each (forkserver)."""

import gc
import importlib
import marshal
import os
import random
import socket
import sys
import traceback
from collections.abc import Generator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from accelerator_matrix import _process_tree, _pytest_internals
from accelerator_matrix._isolation import child, lifecycle, process_group
from accelerator_matrix._isolation.case import Case, find
from accelerator_matrix._isolation.channel import Channel
from accelerator_matrix._isolation.choices import PARENT_ONLY, Choices
from accelerator_matrix._isolation.order import Files, Order
from accelerator_matrix._lanes import Lane
from accelerator_matrix._settings import Settings
from accelerator_matrix._torch_device import initialised_torch_device


class Invocation(NamedTuple):
    """How the parent was started, in plain values."""

    args: list[str]
    plugins: list[str]
    argv: list[str]
    choices: tuple[dict[str, Any], dict[str, Any]]
    workerinput: dict[str, Any] | None
    base_temp: str | None
    lane: tuple[str, str, bool]
    hardware: str
    mark: int
    files: tuple[int, int, int]
    terminal: tuple[int, int]
    preload: list[str] | None  # None: spawn.


class FreshSession:
    def __init__(self, control: Channel, invocation: Invocation) -> None:
        self._control, self._invocation = control, invocation
        self._files = Files(*invocation.files)
        self._choices, self._imposed = Choices(*invocation.choices), ExitStack()
        self._case: Case | None = None
        self._collected: list[pytest.Item] = []
        self._errors: list[pytest.CollectReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        vars(early_config.known_args_namespace).update(PARENT_ONLY)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Generator[None, pytest.Config, pytest.Config]:
        config = yield
        self._choices.suggest(config)
        if self._invocation.workerinput:
            vars(config).update(workerinput=self._invocation.workerinput, workeroutput={})
        # Detecting again would give another answer behind a lease's visibility mask.
        settings = Settings.of(config)
        settings.lane, settings.hardware = Lane(*self._invocation.lane), self._invocation.hardware
        return config

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None]:
        self._imposed.enter_context(self._choices.imposed(session.config))
        _pytest_internals.share_base_temp(session.config, self._invocation.base_temp)
        for name in ("lfplugin", "nfplugin"):
            if session.config.pluginmanager.has_plugin(name):
                session.config.pluginmanager.unregister(name=name)
        yield
        # Again, for plugins that choose at the start of the session.
        self._imposed.enter_context(self._choices.imposed(session.config))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True  # Put off until it is known which file is wanted.

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        case = self._case
        is_file = isinstance(collector, pytest.File)
        if case and case.random_state and is_file and str(collector.path) == case.path:
            random.setstate(marshal.loads(case.random_state))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._errors.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self._invocation.preload is None:
            self._run(session, self._control)
            with Path(os.devnull).open("w") as nowhere:
                _pytest_internals.redirect_terminal(session.config, *[nowhere.fileno()] * 2)
            lifecycle.collect_engines()
            gc.freeze()  # pytest ends with five full collections, a second or more with vLLM.
        else:
            self._serve(session, self._invocation.preload)
        self._imposed.close()
        return True

    def _serve(self, session: pytest.Session, preload: list[str]) -> None:
        for module in preload:
            try:
                importlib.import_module(module)
            except Exception:
                cause = traceback.format_exc(limit=-1)
                self._control.send(f"forkserver_preload: cannot import {module!r}\n{cause}")
                return
            if initialised_torch_device():
                self._control.send(
                    f"forkserver_preload: the device was initialised by importing {module!r} or "
                    "a conftest.py, so no forked test could use it."
                )
                return
        gc.freeze()
        self._control.send(None)
        while descriptors := socket.recv_fds(self._control.socket, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as connection:
                connection.set_inheritable(False)
                pid = lifecycle.fork(partial(self._run_forked, session, Channel(connection)))
            self._control.send(pid)
            self._control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def _run_forked(self, session: pytest.Session, channel: Channel) -> None:
        self._control.socket.close()
        self._run(session, channel)

    def _run(self, session: pytest.Session, channel: Channel) -> None:
        if message := channel.receive():
            order, self._case = Order(*message[0]), Case(*message[1])
            runner = child.Child(session.config, channel, self._files, order)
            runner.run(partial(self._find, session, self._case))

    def _find(self, session: pytest.Session, case: Case) -> pytest.Item:
        target = Path(os.path.relpath(case.path, session.startpath))
        while "[" in str(target) or "::" in str(target):
            target = target.parent  # pytest would read these as the start of a test's name.
        _pytest_internals.collect(session, target)
        lifecycle.flush_output()
        self._files.clear()
        _pytest_internals.redirect_terminal(session.config, *self._invocation.terminal)
        if item := find(case, self._collected):
            return item
        causes = [report.longreprtext for report in self._errors] or [
            "The file must give the same tests each time that it is collected."
        ]
        raise pytest.UsageError("\n".join(["The test was not found in its new process.", *causes]))


def main() -> None:
    control = Channel(socket.socket(fileno=int(sys.argv[1])))
    if message := control.receive():
        invocation = Invocation(*message)
        _process_tree.mark_this_process(invocation.mark)
        process_group.leave_job_control()
        for descriptor in (control.socket.fileno(), *invocation.files, *invocation.terminal):
            os.set_inheritable(descriptor, False)
        sys.argv = invocation.argv
        status = pytest.main(
            invocation.args, [*invocation.plugins, FreshSession(control, invocation)]
        )
        # Other statuses judge this session's tests, of which it reported none.
        broke = status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
        lifecycle.leave(status if broke else 0)
