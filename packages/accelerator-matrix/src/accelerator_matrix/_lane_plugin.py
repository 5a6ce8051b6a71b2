"""Put the lane in force for a run, and say which lane it was."""

from __future__ import annotations

import os

import pytest

from accelerator_matrix._matrix.engine_tests import LANE_VARIABLE, WHOLE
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
        # Taken away, so that no isolated test or inner run of pytest is judged as the lane.
        part = os.environ.pop(LANE_VARIABLE, None)
        if part or hasattr(config, "workerinput"):
            from accelerator_matrix._skip_guard import SkipGuard

            config.pluginmanager.register(SkipGuard(config, decides=part == WHOLE))

    def pytest_report_header(self) -> str:
        return self._description()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # -q hides the header, and an emulated pass must never be taken for a real one.
        if self._settings.lane.emulated:
            terminalreporter.write_line(self._description(), yellow=True)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from accelerator_matrix._pytest_internals import add_junit_property

        lane = self._settings.lane
        add_junit_property(session.config, "lane", lane.name)
        add_junit_property(session.config, "emulated", str(lane.emulated).lower())
        add_junit_property(session.config, "hardware", self._settings.hardware)
        if gpu := self._settings.emulated_gpu:
            add_junit_property(session.config, "emulated_gpu", gpu.name)
            if engine := _installed_vllm():
                add_junit_property(session.config, "interpreted", engine)

    def _description(self) -> str:
        settings = self._settings
        lane, gpu = settings.lane, settings.emulated_gpu
        if not lane.emulated:
            return f"lane: {lane.name}"
        engine = _installed_vllm() or "the run"
        if gpu is None:
            is_absent = settings.hardware != lane.accelerator
            sight = f", {engine} sees no {lane.accelerator} GPU" if is_absent else ""
            return f"lane: {lane.name} (emulated on {settings.hardware}){sight}"
        hidden = gpu.masked()
        sight = f"no GPU: {hidden}" if hidden else f"an emulated {gpu.name}"
        return f"lane: {lane.name} (emulated), {engine} sees {sight}"


def _installed_vllm() -> str | None:
    from importlib.metadata import distributions

    return next((f"vLLM {found.version}" for found in distributions(name="vllm")), None)
