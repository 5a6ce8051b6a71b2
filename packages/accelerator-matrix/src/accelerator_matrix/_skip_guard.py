"""Fail the pytest run of a nox lane in which the engine tests all skipped."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import pytest

from accelerator_matrix._matrix.engine_tests import MARKERS, all_skipped, count_name
from accelerator_matrix._pytest_internals import add_junit_property

_WORKER_OUTPUT = "accelerator_matrix_engine_tests"


class SkipGuard:
    """Whoever collected the tests counts them: this process, or each xdist worker."""

    def __init__(self, config: pytest.Config, *, decides: bool) -> None:
        self._config, self._decides = config, decides
        self._markers: dict[str, list[str]] = {}
        self._ran: dict[str, bool] = {}
        self._counts: Counter[str] = Counter()
        self._complaint: str | None = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A module that skips itself yields no tests, so only its text can show their markers."""
        config = self._config
        # xdist passes the report on. Nobody knows whether -k or -m would have kept those tests.
        is_unsure = config.getoption("keyword") or config.getoption("markexpr")
        if report.skipped and not is_unsure and not hasattr(config, "workerinput"):
            with suppress(OSError):
                text = (config.rootpath / report.fspath).read_text(errors="replace")
                found = [m for m in MARKERS if re.search(rf"\bmark\.{m}\b", text)]
                self._markers[report.nodeid], self._ran[report.nodeid] = found, False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            self._markers[item.nodeid] = [m for m in MARKERS if item.get_closest_marker(m)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and (not report.skipped or hasattr(report, "wasxfail")):
            self._ran[report.nodeid] = True
        elif report.skipped:
            self._ran.setdefault(report.nodeid, False)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._counts.update(getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT, {}))

    # Before the JUnit file is written.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        if config.getoption("setuponly", False):
            return
        for test, ran in self._ran.items():
            self._counts.update(count_name(m, ran=ran) for m in self._markers.get(test, []))
        getattr(config, "workeroutput", {})[_WORKER_OUTPUT] = dict(self._counts)
        for name, count in self._counts.items():
            add_junit_property(config, name, str(count))
        if self._decides and session.exitstatus == pytest.ExitCode.OK:
            self._complaint = all_skipped(self._counts)
            if self._complaint:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._complaint:
            terminalreporter.write_line(f"The lane fails: {self._complaint}", red=True, bold=True)
