"""The isolated test's own process: run the test, and send what happens to the parent."""

import faulthandler
import os
import random
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import pytest

from accelerator_matrix import _process_tree, _pytest_internals
from accelerator_matrix._isolation import coverage, process_group, reruns
from accelerator_matrix._isolation.channel import Channel, plain
from accelerator_matrix._isolation.order import Files, Order
from accelerator_matrix._leases.lease import DeviceLease
from accelerator_matrix._markers import IS_CHILD

LEASE = pytest.StashKey[DeviceLease]()
# Ignored by default, so it does no harm to a child that is not yet listening.
DUMP_STACK = signal.SIGURG


class Child:
    def __init__(self, config: pytest.Config, channel: Channel, files: Files, order: Order) -> None:
        self._config, self._channel, self._files, self._order = config, channel, files, order
        self._pid = os.getpid()
        self._func_only_timer = self._has_failed = False
        self._unsent: pytest.TestReport | None = None

    def run(self, find_item: Callable[[], pytest.Item]) -> None:
        config, order = self._config, self._order
        _process_tree.mark_this_process(order.mark)
        self._channel.receive_ready()
        if self._channel.at_end:
            return  # The parent died before the mark was set, so its watchdog saw nothing.
        process_group.join(order.group)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.enable(self._files.stack)
        faulthandler.register(DUMP_STACK, self._files.stack)
        for name, value in order.env.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        config.stash[IS_CHILD] = True
        if order.lease:
            config.stash[LEASE] = DeviceLease(**order.lease)
        _pytest_internals.capture_into(config, self._files.stdout, self._files.stderr)

        measurer = order.coverage and coverage.start(config, order.coverage)
        try:
            with _pytest_internals.junit_forwarded(config, order.junit, self._send):
                self._run_item(find_item())
        except pytest.exit.Exception as stop:
            self._send("exit", stop.msg, stop.returncode and int(stop.returncode))
        except pytest.UsageError as error:
            self._send("error", str(error))
        except KeyboardInterrupt:
            stack = traceback.format_exc(limit=-3)
            self._send("error", f"The test's process was interrupted (SIGINT).\n\n{stack}")
        except BaseException:
            self._send("error", traceback.format_exc())
        finally:
            if measurer:
                measurer.stop()
                measurer.save()

    def _run_item(self, item: pytest.Item) -> None:
        _pytest_internals.intercept_hooks(
            self._config,
            before={
                "pytest_enter_pdb": lambda **_: self._send("debugger"),
                "pytest_runtest_setup": self._begin_attempt,
                "pytest_runtest_call": self._send_held_report,
                "pytest_runtest_teardown": self._send_held_report,
            },
            after={"pytest_runtest_makereport": self._note_report},
            instead={
                "pytest_runtest_logstart": lambda **_: None,
                "pytest_runtest_logfinish": lambda **_: None,
                "pytest_runtest_logreport": self._send_report,
                "pytest_warning_recorded": self._send_warning,
                "pytest_timeout_set_timer": self._set_timer,
                "pytest_timeout_cancel_timer": self._cancel_timer,
            },
        )
        reruns.resume(self._config, self._order.reruns)
        # A fork reseeds `random`, and a new interpreter has missed a seed that was set earlier.
        random.setstate(self._order.random_state)
        if self._order.timeout:
            self._send("timer", self._order.timeout)
        try:
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self._leave_if_forked_by_the_test()
            _pytest_internals.tear_down(item, None)  # Only an interruption leaves anything.
        peak = self._config.stash[LEASE]._own_peak_bytes() if self._order.lease else None
        stop_requests = item.session.shouldfail, item.session.shouldstop
        self._send("done", *stop_requests, peak, random.getstate())

    def _send(self, *message: object) -> None:
        self._leave_if_forked_by_the_test()
        self._channel.send(*message)

    def _leave_if_forked_by_the_test(self) -> None:
        if os.getpid() != self._pid:
            os._exit(0)

    def _begin_attempt(self, **_: object) -> None:
        self._unsent = None
        self._send("attempt")

    def _note_report(self, report: pytest.TestReport) -> None:
        self._unsent = report

    def _send_held_report(self, **_: object) -> None:
        """A plugin that reruns tests logs nothing before the teardown, which may never come."""
        if self._unsent:
            self._send("held", self._serialise(self._unsent))
            self._unsent = None

    def _send_report(self, report: pytest.TestReport) -> None:
        self._unsent = None
        if self._has_failed:
            # This is where pytest fails a test for its failed subtests, which only we counted.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        self._has_failed |= report.failed
        self._send("report", self._serialise(report))

    def _serialise(self, report: pytest.TestReport) -> object:
        config = self._config
        return plain(config.hook.pytest_report_to_serializable(config=config, report=report))

    def _send_warning(self, warning_message: warnings.WarningMessage, **_: object) -> None:
        lineage = [(kind.__module__, kind.__name__) for kind in warning_message.category.__mro__]
        where = (warning_message.filename, warning_message.lineno)
        self._send("warning", plain(str(warning_message.message)), lineage, *where)

    def _set_timer(self, item: pytest.Item, settings: Any) -> bool:
        # The parent keeps pytest-timeout's clock: it can end a test that is stuck in a driver.
        if not self._order.timeout:
            self._func_only_timer = settings.func_only
            self._send("timer", settings.timeout)
        return True

    def _cancel_timer(self, item: pytest.Item) -> bool:
        # pytest-timeout also cancels at a failure, which would leave the teardown unlimited.
        if self._func_only_timer:
            self._send("timer", None)
        return True
