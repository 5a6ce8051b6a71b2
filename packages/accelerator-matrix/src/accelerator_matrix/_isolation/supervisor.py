"""Follow one test's process from the parent: relay its messages, keep its clock, end it."""

import math
import os
import random
import select
import signal
import time
from collections.abc import Callable
from typing import Any

from accelerator_matrix import _process_tree
from accelerator_matrix._isolation.channel import Message
from accelerator_matrix._isolation.child import DUMP_STACK
from accelerator_matrix._isolation.launchers import Process
from accelerator_matrix._isolation.order import Files, read_text
from accelerator_matrix._isolation.relay import Relay

_TICK_SECONDS = 0.2
_STACK_SECONDS = 5.0
_TEARDOWN_SECONDS = 3.0
_EXIT_SECONDS = 60.0


class Supervisor:
    def __init__(self, process: Process, relay: Relay, files: Files) -> None:
        self._process, self._relay, self._files = process, relay, files
        self._debugging = False
        self._status: int | None = None
        self._deadline, self._overdue = math.inf, ""
        self._timeout: float | None = None
        self._error: str | None = None
        self._finished = False
        self.own_peak: int | None = None

    def watch(self, on_tick: Callable[[], None] | None) -> None:
        """Return once the process is gone, on every path."""
        try:
            self._follow(on_tick)
        finally:
            if self._status is None:
                self._stop()

    def _follow(self, on_tick: Callable[[], None] | None) -> None:
        next_tick = time.monotonic() + _TICK_SECONDS
        while True:
            for kind, *arguments in self._wait(min(next_tick, self._deadline)):
                self._handle(kind, arguments)
            if self._status is not None:
                break
            now = time.monotonic()
            if now >= self._deadline:
                self._time_out()
                return
            if now >= next_tick:
                if on_tick:
                    on_tick()
                next_tick = time.monotonic() + _TICK_SECONDS
        if self._error:
            self._relay.abort(self._error, self._output())
        elif self._status or not self._finished:
            self._relay.lose_process(self._cause_of_death() + self._stack(), self._output())

    def _wait(self, until: float) -> list[Message]:
        """Wait for messages or the exit. Having seen the exit, return all that is left to read."""
        process = self._process
        poll = select.poll()
        if not process.channel.at_end:
            poll.register(process.channel.socket, select.POLLIN)
        if process.exit_descriptor is not None:
            poll.register(process.exit_descriptor, select.POLLIN)
        elif process.channel.at_end:
            until = min(until, time.monotonic() + 0.002)
        poll.poll(max(0.0, until - time.monotonic()) * 1000)
        self._status = process.status(False)
        return process.channel.receive_ready()

    def _handle(self, kind: str, arguments: list[Any]) -> None:
        match kind:
            case "report":
                self._relay.report(*arguments)
            case "held":
                self._relay.hold(*arguments)
            case "attempt":
                self._relay.begin_attempt()
                self._set_timeout(self._timeout)
            case "junit":
                self._relay.junit(*arguments)
            case "warning":
                self._relay.warning(*arguments)
            case "timer":
                self._set_timeout(*arguments)
            case "debugger":
                self._debugging, self._deadline = True, math.inf
            case "done":
                *stop_requests, self.own_peak, random_state = arguments
                random.setstate(random_state)  # Or the next test would draw the same numbers.
                self._relay.stop_session_if_asked(*stop_requests)
                self._finished = True
                self._deadline = time.monotonic() + _EXIT_SECONDS
                self._overdue = f"The test's process did not exit within {_EXIT_SECONDS:g} s."
            case "exit":
                self._relay.exit_session(*arguments)
            case "error":
                self._error = arguments[0]

    def _set_timeout(self, seconds: float | None) -> None:
        self._timeout = seconds
        if seconds and not self._debugging:
            self._deadline = time.monotonic() + seconds
            self._overdue = f"Timeout: the test timed out after {seconds:g} s."
        else:
            self._deadline = math.inf

    def _time_out(self) -> None:
        self._signal(DUMP_STACK)
        self._wait_until(lambda: os.fstat(self._files.stack).st_size > 0, _STACK_SECONDS)
        output = self._output()  # The child empties these files as it unwinds.
        self._stop()
        self._relay.lose_process(self._overdue + self._stack(), output)

    def _stop(self) -> None:
        """Interrupt the test so that its fixtures are torn down, then kill it."""
        try:
            self._signal(signal.SIGINT)
            self._wait_until(lambda: False, _TEARDOWN_SECONDS)
        finally:
            if self._status is None:
                self._signal(signal.SIGKILL)
                self._status = self._process.status(True)

    def _signal(self, number: signal.Signals) -> None:
        if self._status is None:  # Once it is reaped, its pid may be another's.
            _process_tree.send([self._process.pid], number)

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._status is None and not condition() and time.monotonic() < deadline:
            self._wait(time.monotonic() + 0.01)

    def _cause_of_death(self) -> str:
        assert self._status is not None
        if self._status >= 0:
            when = "after its teardown" if self._finished else "without reporting a result"
            return f"The test's process exited with status {self._status} {when}."
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(-self._status, "a signal")
        hint = " The system may have run out of memory." if name == "SIGKILL" else ""
        return f"The test's process was killed by {name} (signal {-self._status}).{hint}"

    def _stack(self) -> str:
        noise = ("/_pytest/", "/pluggy/", "/accelerator_matrix/", "/execnet/", "/xdist/")
        lines = read_text(self._files.stack).splitlines()
        kept = [line for line in lines if not any(part in line for part in noise)]
        return "\n\n" + "\n".join(kept) if kept else ""

    def _output(self) -> dict[str, str]:
        return {"stdout": read_text(self._files.stdout), "stderr": read_text(self._files.stderr)}
