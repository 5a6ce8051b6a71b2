"""Turn what a child sends, or fails to send, into the parent's reports and warnings."""

import sys
import time
import warnings
from typing import Any, Literal, cast

import pytest

from accelerator_matrix import _pytest_internals
from accelerator_matrix._isolation import reruns

Phase = Literal["setup", "call", "teardown"]


class Relay:
    """Always gives pytest a set-up and a teardown report, and a call report if set-up passed."""

    def __init__(self, item: pytest.Item, attempts: int = 0) -> None:
        self.attempts = attempts
        self.wants_rerun = False
        self._is_running = self._is_counted = self._must_stand = False
        self._held: list[dict[str, Any]] = []
        self._item = item
        self._hook = item.ihook
        self._phase: Phase = "setup"
        self._sections: list[tuple[str, str]] = []
        self._teardown: pytest.TestReport | None = None
        self._since = time.time()

    def begin_attempt(self) -> None:
        if self._teardown:  # A plugin in the child is running the test again.
            self.finish()
        self.attempts += 1
        self._is_running, self._is_counted = True, False
        self._phase, self._sections, self._teardown, self._held = "setup", [], None, []

    def hold(self, data: dict[str, Any]) -> None:
        """Keep a report that the child has made but not logged, in case it dies first."""
        self._held.append(data)

    def report(self, data: dict[str, Any]) -> None:
        report = self._rebuild(data)
        if type(report) is pytest.TestReport:  # Not a subtest's.
            self._held.clear()
        self._log(report)

    def junit(self, of_suite: bool, name: str, value: str) -> None:
        if of_suite:
            _pytest_internals.add_junit_property(self._item.config, name, value)
        else:
            _pytest_internals.add_junit_attribute(self._item, name, value)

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

    def lose_process(self, cause: str, output: dict[str, str]) -> None:
        """The process has died or timed out. The test may have a rerun left."""
        is_open = self._is_running and not self._teardown
        self.wants_rerun = is_open and reruns.is_due(self._item, self.attempts, cause)
        self.abort(cause, output)

    def abort(self, cause: str, output: dict[str, str]) -> None:
        """Fail the phase that was running. An xfail marker does not excuse it."""
        while self._held:
            self._log(self._rebuild(self._held.pop(0)))
        self._sections += [
            (f"Captured {stream} {self._phase}", text) for stream, text in output.items() if text
        ]
        if self._teardown:
            self.fail_teardown(cause)
        else:
            self._log(self._make(self._phase, "failed", cause))

    def fail_in_parent(self, cause: Any) -> None:
        """A fixture of the parent's failed in its teardown. No rerun will try that again."""
        self._must_stand = True
        self.fail_teardown(cause)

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
        self._publish(self.teardown)

    def _rebuild(self, data: dict[str, Any]) -> pytest.TestReport:
        item = self._item
        data.update(nodeid=item.nodeid, location=item.location)
        report = self._hook.pytest_report_from_serializable(config=item.config, data=data)
        return cast(pytest.TestReport, report)

    def _log(self, report: pytest.TestReport) -> None:
        if self._teardown:
            self.finish()
            self._teardown = None
        if type(report) is pytest.TestReport:  # Not a subtest's.
            self._phase = "call" if report.when == "setup" and report.passed else "teardown"
            self._sections, self._since = list(report.sections), time.time()
        if report.when == "teardown":
            self._teardown = report
        else:
            self._publish(report)

    def _publish(self, report: pytest.TestReport) -> None:
        fields = vars(report)
        if self.wants_rerun and report.failed and not self._must_stand:
            fields.update(outcome="rerun")
        if self.wants_rerun or self.attempts > 1:
            fields.setdefault("rerun", self.attempts - 1)
        if fields["outcome"] == "rerun" and not self._is_counted:
            self._is_counted = True
            reruns.count(self._item)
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
