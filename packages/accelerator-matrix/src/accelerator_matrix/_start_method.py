"""Keep the lane's start method in force, and find out who overrides it."""

import multiprocessing
import os
import re
from collections.abc import Generator

import pytest

from accelerator_matrix import _findings
from accelerator_matrix._settings import VLLM_START_METHOD, Settings
from accelerator_matrix._torch_device import initialised_torch_device

# vLLM logs this when it gives up on fork, also in a server that a test has started.
_VLLM_NOTICE = re.compile(rf"Overriding {VLLM_START_METHOD} to 'spawn'.*Reasons: (.*)")
_BLAMED = pytest.StashKey[bool]()


class StartMethodGuard:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._method = settings.lane.start_method
        # vLLM has no forkserver. Spawn is the method that also inherits nothing.
        self._vllm_method = "fork" if self._method == "fork" else "spawn"
        self._strict = settings.strict_start_method
        self._watch_device = self._method == "fork"
        self._pid = os.getpid()
        # xdist does not pass on collection reports, so these wait for a test's report.
        self._from_collection: list[_findings.Finding] = []

        patch = pytest.MonkeyPatch()
        patch.setenv(VLLM_START_METHOD, self._vllm_method)
        before = multiprocessing.get_start_method(allow_none=True)
        config.add_cleanup(patch.undo)
        config.add_cleanup(lambda: multiprocessing.set_start_method(before, force=True))
        self._enforce()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self._from_collection += self._device_use("a conftest.py or a plugin")
        report = yield
        is_file = isinstance(collector, pytest.File)
        culprit = f"importing {collector.nodeid}" if is_file else "a conftest.py or a plugin"
        self._from_collection += self._device_use(culprit)
        if override := self._override(report):
            self._from_collection.append(_findings.override(culprit, override))
            self._fail_if_strict(report, override)
            self._enforce()
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup":
            return report
        # Looked at after the call as well, before a monkeypatch can hide it.
        if not item.stash.get(_BLAMED, False) and (override := self._override(report)):
            item.stash[_BLAMED] = True
            _findings.attach(report, _findings.override(item.nodeid, override))
            self._fail_if_strict(report, override)
        _findings.attach(report, *self._device_use(item.nodeid))
        if report.when == "teardown":
            item.stash[_BLAMED] = False
            self._enforce()
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        _findings.attach(report, *self._from_collection)
        self._from_collection.clear()

    def _enforce(self) -> None:
        multiprocessing.set_start_method(self._method, force=True)
        os.environ[VLLM_START_METHOD] = self._vllm_method

    def _override(self, report: pytest.TestReport | pytest.CollectReport) -> str | None:
        for _, output in report.sections if self._method == "fork" else ():
            if notice := _VLLM_NOTICE.search(output):
                return f"vLLM's start method became spawn, not fork ({notice[1].strip()})"
        vllm_method = os.environ.get(VLLM_START_METHOD, "fork")
        if vllm_method != self._vllm_method:
            return f"vLLM's start method became {vllm_method}, not {self._vllm_method}"
        method = multiprocessing.get_start_method(allow_none=True)
        if method != self._method:
            return f"multiprocessing's start method became {method}, not {self._method}"
        return None

    def _device_use(self, culprit: str) -> list[_findings.Finding]:
        # An isolated test may do as it likes in its own process.
        if self._watch_device and os.getpid() == self._pid and initialised_torch_device():
            self._watch_device = False
            return [_findings.device_in_parent(culprit)]
        return []

    def _fail_if_strict(self, report: pytest.TestReport | pytest.CollectReport, why: str) -> None:
        if self._strict and not report.failed:
            report.outcome = "failed"
            report.longrepr = f"--strict-start-method: {why}"
            vars(report).pop("wasxfail", None)
