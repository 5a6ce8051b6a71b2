"""What the plugin notices about tests. It rides on their reports, which xdist passes on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from accelerator_matrix._leases.policy import format_gib

Finding = dict[str, Any]
_ROWS = 10


def override(culprit: str, what: str) -> Finding:
    return {"kind": "override", "culprit": culprit, "what": what}


def device_in_parent(culprit: str) -> Finding:
    return {"kind": "device", "culprit": culprit}


def leak(test: str, processes: list[str]) -> Finding:
    return {"kind": "leak", "culprit": test, "processes": processes}


def memory_use(test: str, declared: int, peak: int | None, waited: float) -> Finding:
    return {"kind": "memory", "culprit": test, "declared": declared, "peak": peak, "waited": waited}


def attach(report: pytest.TestReport, *findings: Finding) -> None:
    if findings:
        vars(report).setdefault("accelerator_matrix", []).extend(findings)


def write_summary(terminal: pytest.TerminalReporter, reports: Iterable[pytest.TestReport]) -> None:
    by_kind: dict[str, dict[str, Finding]] = defaultdict(dict)
    for report in reports:
        for finding in report.accelerator_matrix:
            # Every xdist worker collects every module, and so finds the same.
            by_kind[finding["kind"]][finding["culprit"]] = finding
    limit = None if terminal.config.get_verbosity() > 0 else _ROWS
    for kind, title, describe in (
        ("memory", "device memory: peak use against declared size", _memory_lines),
        ("leak", "leaked processes (ended with their test)", _leak_lines),
        ("override", "start method overridden", _override_lines),
        ("device", "device initialised in the parent of a fork lane", _device_lines),
    ):
        if findings := sorted(by_kind[kind].values(), key=lambda finding: finding["culprit"]):
            terminal.write_sep("=", title, yellow=kind != "memory")
            for line in describe(findings, limit):
                terminal.write_line(line)


def _memory_lines(findings: list[Finding], limit: int | None) -> Iterator[str]:
    def excess(finding: Finding) -> int:
        return int(finding["peak"] - finding["declared"]) if finding["peak"] else 0

    # Tests over their size first, and always. Then the largest unused reservations.
    findings.sort(key=lambda finding: (excess(finding) <= 0, -abs(excess(finding))))
    shown = findings[: limit and max(limit, sum(excess(finding) > 0 for finding in findings))]
    for finding in shown:
        peak = "not measured" if finding["peak"] is None else format_gib(finding["peak"])
        over = "  OVER: raise gib" if excess(finding) > 0 else ""
        waited = f"  (waited {finding['waited']:.0f} s)" if finding["waited"] >= 1 else ""
        declared = format_gib(finding["declared"])
        yield f"{peak:>12} of {declared:<9} {finding['culprit']}{waited}{over}"
    if hidden := len(findings) - len(shown):
        yield f"({hidden} more; -v shows all)"


def _leak_lines(findings: list[Finding], limit: int | None) -> Iterator[str]:
    for finding in findings:
        for process in finding["processes"]:
            yield f"{finding['culprit']}: {process}"


def _override_lines(findings: list[Finding], limit: int | None) -> Iterator[str]:
    for finding in findings:
        yield f"{finding['culprit']}: {finding['what']}"
    if any(finding["what"].startswith("vLLM's start method became spawn") for finding in findings):
        yield "vLLM itself turns fork into spawn: always on CPU, elsewhere once a device is in use."


def _device_lines(findings: list[Finding], limit: int | None) -> Iterator[str]:
    for finding in findings:
        yield f"{finding['culprit']} initialised the device"
    yield "Processes forked after that cannot use it. Move that code into an `isolated` test."
