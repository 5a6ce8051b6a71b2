"""The verdict on a branch accounts for its diff."""

from msgspec.structs import replace

from .._findings.comparison import Comparison
from .._model.report import CHANGED_CODE, ChangedLines, Finding, Row
from .._secrets import Secrets
from .._sources.branch import Branch
from .report import Report
from .wording import place_of


def with_changes(report: Report, branch: Branch, judged: Comparison, secrets: Secrets) -> Report:
    def public(finding: Finding) -> Finding:
        hunks = finding.hunks and [replace(h, diff=secrets.mask(h.diff)) for h in finding.hunks]
        message, traceback = map(branch.with_own_paths, (finding.message, finding.traceback))
        return replace(finding, message=message, traceback=traceback, hunks=hunks)

    setups = (report.environment or {}).items()
    report = replace(
        report,
        findings=[public(finding) for finding in report.findings],
        environment={role: branch.as_given(role, setup) for role, setup in setups},
    )
    changes = branch.account(judged.identity.setup, judged.candidate.side)
    if changes and report.verdict == "lossless" and judged.candidate.workload.exploring:
        reason = "nothing was found, but a random search does not clear a branch: use `run`"
        report = replace(report, verdict="inconclusive", reason=reason)
    return _accounting_for(
        [replace(c, text=secrets.mask(c.text), reach=secrets.mask(c.reach)) for c in changes],
        report,
    )


def _accounting_for(changes: list[ChangedLines], report: Report) -> Report:
    left = [lines for lines in changes if not lines.ran]
    detail = f"{len(changes) - len(left)} of {len(changes)} changes ran"
    row = Row(CHANGED_CODE, "passed", detail if changes else "no code differs")
    verdict, reason = report.verdict, report.reason
    if left:
        more = f" and {len(left) - 1} more" * (len(left) > 1)
        row = Row(CHANGED_CODE, "inconclusive", f"{detail}; not run: {place_of(left[0])}{more}")
        if verdict == "lossless":
            verdict = "inconclusive"
            reason = f"no output changed, but {place_of(left[0])}{more} did not run"
    rows = [*report.checks, row]
    return replace(report, verdict=verdict, reason=reason, checks=rows, changes=changes)
