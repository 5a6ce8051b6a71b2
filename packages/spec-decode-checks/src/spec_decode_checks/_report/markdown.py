"""The report as a summary for a pull request. All that an engine or a user wrote is fenced."""

import re
from collections.abc import Iterable, Iterator

from .._model.report import Finding, Result
from . import wording

# GitHub refuses a comment of over 65,536 characters.
_MOST_FINDINGS, _LONGEST_BLOCK = 5, 4000


def summary(report: Result) -> str:
    return "\n\n".join(_parts(report)) + "\n"


def _parts(report: Result) -> Iterator[str]:
    yield f"## spec-decode-checks: {report.verdict}"
    yield _fenced([report.reason, "", f"{report.model} on {report.candidate}"])
    yield from _findings("Findings", report.findings)
    if lines := wording.change_lines(report):
        yield "### Changed code"
        yield _fenced(lines)
    yield from _findings(wording.ENGINE_BUGS, report.engine_bugs or [])
    yield "<details><summary>Checks</summary>"
    for status in ("failed", "inconclusive", "uncovered", "unsupported", "passed"):
        if rows := [f"{r.name}: {r.detail}" for r in report.checks if r.status == status]:
            yield f"{status.capitalize()}:\n{_fenced(rows)}"
    yield _fenced([*wording.source_lines(report), wording.coverage_sentence(report), *report.notes])
    yield "</details>"


def _findings(title: str, findings: list[Finding]) -> Iterator[str]:
    yield from [f"### {title}"] if findings else []
    yield from (_fenced(wording.finding_text(finding)) for finding in findings[:_MOST_FINDINGS])
    if len(findings) > _MOST_FINDINGS:
        yield f"The other reports have {len(findings) - _MOST_FINDINGS} more."


def _fenced(lines: Iterable[str]) -> str:
    text = wording.printable("\n".join(lines))
    text = text[:_LONGEST_BLOCK] + "\n..." * (len(text) > _LONGEST_BLOCK)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
