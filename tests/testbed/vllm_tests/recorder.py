"""A pytest plugin that draws a file's tests, and writes down what each did and how it ended."""

import json
import os
import random
from pathlib import Path

import pytest

REFERENCES = "INTERPRETED_VLLM_REFERENCES"


class Recorder:
    def __init__(self, records: Path, seed: int, most: int) -> None:
        self._records, self._seed, self._most = records, seed, most
        self._launches = 0
        self._ending: dict[str, str] = {}

    def pytest_configure(self) -> None:
        import triton

        triton.knobs.runtime.launch_enter_hook.add(self._count_a_launch)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._write(report.nodeid, outcome=report.outcome, reason=_reason(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        drawn = set(random.Random(self._seed).sample(items, min(self._most, len(items))))
        items[:] = [item for item in items if item in drawn]
        for item in items:  # unless a later line says otherwise
            self._write(item.nodeid, outcome="failed", reason="the process ended or hung")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item):
        # A process tells each file once, so each test has its own.
        references = self._records.with_suffix(f".{id(item)}")
        self._launches, self._ending = 0, {"outcome": "passed", "reason": ""}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(REFERENCES, str(references), prepend=os.pathsep)
            references.touch()
            result = yield
        used = references.read_text().split()
        references.unlink()
        self._write(item.nodeid, **self._ending, launches=self._launches, references=used)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed and self._ending["outcome"] == "passed":
            self._ending = {"outcome": report.outcome, "reason": _reason(report)}

    def _count_a_launch(self, metadata: object) -> None:
        self._launches += 1

    def _write(self, test: str, **fields: object) -> None:
        with self._records.open("a") as file:
            print(json.dumps({"test": test, **fields}), file=file)


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}"
    if report.skipped:
        return report.longrepr[2].removeprefix("Skipped: ")
    errors = [line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "]
    crash = getattr(report.longrepr, "reprcrash", None)
    return (crash.message if crash else errors[-1] if errors else "failed").partition("\n")[0]
