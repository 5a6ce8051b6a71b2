"""Turn what a child sends, or fails to send, into the parent's reports and warnings."""

import sys
import time
import warnings
from typing import Any, Literal

import pytest

Phase = Literal["setup", "call", "teardown"]


class Relay:
    """Always gives pytest a set-up and a teardown report, and a call report if set-up passed."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._hook = item.ihook
        self._phase: Phase = "setup"
        self._sections: list[tuple[str, str]] = []
        self._teardown: pytest.TestReport | None = None
        self._since = time.time()

    def report(self, data: dict[str, Any]) -> None:
        item = self._item
        data.update(nodeid=item.nodeid, location=item.location)
        self._log(self._hook.pytest_report_from_serializable(config=item.config, data=data))

    def warning(self, text: str, lineage: list[tuple[str, str]], filename: str, line: int) -> None:
        # Importing the category's module here could load torch into the parent.
        known = (getattr(sys.modules.get(module), name, None) for module, name in lineage)
        category = next(c for c in known if isinstance(c, type) and issubclass(c, Warning))
        if category.__name__ != lineage[0][1]:
            text = f"{lineage[0][1]}: {text}"
        message = category.__new__(category, text)  # Its __init__ may want other arguments.
        message.args = (text,)
        try:
            rebuilt: Warning | str = message if str(message) == text else text
        except Exception:
            rebuilt = text
        self._hook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": warnings.WarningMessage(rebuilt, category, filename, line),
                "when": "runtest",
                "nodeid": self._item.nodeid,
                "location": None,
            }
        )

    def stop_session_if_asked(self, should_fail: bool | str, should_stop: bool | str) -> None:
        session = self._item.session
        session.shouldfail = session.shouldfail or should_fail
        session.shouldstop = session.shouldstop or should_stop

    def exit_session(self, reason: str, status: int | None) -> None:
        pytest.exit(reason, status)

    def skip(self, reason: str) -> None:
        line = self._item.location[1] or 0
        self._log(self._make("setup", "skipped", (str(self._item.path), line + 1, reason)))

    def refuse(self, reason: str) -> None:
        """Fail a test that was never started."""
        self._log(self._make("setup", "passed"))
        self.abort(reason, {})

    def abort(self, cause: str, output: dict[str, str]) -> None:
        """Fail the phase that was running. An xfail marker does not excuse it."""
        self._sections += [
            (f"Captured {stream} {self._phase}", text) for stream, text in output.items() if text
        ]
        if self._teardown:
            self.fail_teardown(cause)
        else:
            self._log(self._make(self._phase, "failed", cause))

    def fail_teardown(self, cause: Any) -> None:
        report = self.teardown
        report.longrepr = f"{report.longreprtext}\n\n{cause}" if report.failed else cause
        report.outcome, report.sections = "failed", self._sections
        vars(report).pop("wasxfail", None)

    @property
    def teardown(self) -> pytest.TestReport:
        """The last report. It is held back, because more is known once the process is gone."""
        if self._teardown is None:
            self._teardown = self._make("teardown", "passed")
        return self._teardown

    def finish(self) -> None:
        self._hook.pytest_runtest_logreport(report=self.teardown)

    def _log(self, report: pytest.TestReport) -> None:
        if self._teardown:  # A plugin in the child is running the test again.
            self.finish()
            self._teardown = None
        if type(report) is pytest.TestReport:  # Not a subtest's.
            self._phase = "call" if report.when == "setup" and report.passed else "teardown"
            self._sections, self._since = list(report.sections), time.time()
        if report.when == "teardown":
            self._teardown = report
        else:
            self._hook.pytest_runtest_logreport(report=report)

    def _make(
        self, when: Phase, outcome: Literal["passed", "failed", "skipped"], longrepr: Any = None
    ) -> pytest.TestReport:
        item, now = self._item, time.time()
        return pytest.TestReport(
            item.nodeid,
            item.location,
            dict.fromkeys(item.keywords, 1),
            outcome,
            longrepr,
            when,
            sections=self._sections,
            duration=now - self._since,
            start=self._since,
            stop=now,
            user_properties=item.user_properties,
        )
