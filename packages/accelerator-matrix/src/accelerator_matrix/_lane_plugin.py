"""Put the lane in force for a run, and say which lane it was."""

from __future__ import annotations

import pytest

from accelerator_matrix._settings import Settings


class LanePlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._settings = settings = Settings.of(config)
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        if settings.emulate:
            patch.setenv("DETERMINISM_KWARGS_PLATFORM", settings.lane.accelerator)
        if settings.given_start_method:
            from accelerator_matrix._start_method import StartMethodGuard

            config.pluginmanager.register(StartMethodGuard(config, settings))

    def pytest_report_header(self) -> str:
        return self._description()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # -q hides the header, and an emulated pass must never be taken for a real one.
        if self._settings.emulate:
            terminalreporter.write_line(self._description(), yellow=True)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from accelerator_matrix._pytest_internals import add_junit_property

        lane = self._settings.lane
        add_junit_property(session.config, "lane", lane.name)
        add_junit_property(session.config, "emulated", str(lane.emulated).lower())
        add_junit_property(session.config, "hardware", self._settings.hardware)

    def _description(self) -> str:
        lane = self._settings.lane
        emulation = f" (emulated on {self._settings.hardware})" if lane.emulated else ""
        return f"lane: {lane.name}{emulation}"
