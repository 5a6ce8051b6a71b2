"""Under pytest: skip what the emulated GPU cannot run, and say what was not tested."""

import os
import re
import tempfile
import textwrap
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import _stand_ins
from ._errors import UnsupportedError
from ._settings import settings

# As a traceback ends. An error in a test's child process reaches the test as such text.
_REFUSAL = re.compile(
    r"\b(?:UnsupportedError|MissingOperation|HiddenLibrary): "
    r"(interpreted-vllm does not support [^\n]*)"
)


class Emulation:
    def __init__(self, config: pytest.Config) -> None:
        folder = tempfile.TemporaryDirectory(prefix="interpreted-vllm-")
        self._references = Path(folder.name, "references")
        self._references.touch()
        patch = pytest.MonkeyPatch()
        patch.setenv(_stand_ins.VARIABLE, str(self._references), prepend=os.pathsep)
        config.add_cleanup(patch.undo)
        config.add_cleanup(folder.cleanup)

    def pytest_report_header(self) -> str:
        return f"interpreted-vllm: an emulated {settings().gpu.name}, {settings().gib:g} GiB"

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo and (reason := _refusal(call.excinfo.value, report)):
            path, line, _ = item.reportinfo()
            report.outcome = "skipped"
            report.longrepr = os.fspath(path), (line or 0) + 1, f"Skipped: {reason}"
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if names := sorted(set(self._references.read_text(encoding="utf-8").split())):
            terminalreporter.write_sep("=", "not tested: references stood in for these operations")
            terminalreporter.write_line(textwrap.fill(", ".join(names), 100))


def _refusal(error: BaseException, report: pytest.TestReport) -> str | None:
    """Why the test could not run here, if that and nothing else is what ended it."""
    if isinstance(error, UnsupportedError):
        return str(error)
    if error.__cause__:
        return _refusal(error.__cause__, report)
    # vLLM's helpers quote a child's traceback. Its engine's client only says that it has failed.
    text = str(error).rstrip().rpartition("\n")[2] if isinstance(error, RuntimeError) else ""
    if type(error).__name__ == "EngineDeadError" or "initialization failed" in str(error):
        text = report.capstdout + report.capstderr
    found = _REFUSAL.search(text)
    return found[1] if found else None
