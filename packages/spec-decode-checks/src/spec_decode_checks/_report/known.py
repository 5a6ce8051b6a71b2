"""A report, set against the findings that the user knows of."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from .._checks import REGISTRY
from .._findings.comparison import Comparison
from .._findings.failures import CONNECTIONS
from .._model.kinds import Kind
from .._model.recording import START
from .._model.report import Finding, Known
from .._storage.known import Entry
from .report import Report

# The measured tolerance varies from run to run.
_COARSER = 3


def entries_for(report: Report, judged: Comparison) -> Iterator[Entry]:
    tolerance, quick = float(f"{report.noise.tolerance:.2g}"), judged.candidate.workload.quick
    for finding in report.findings:
        yield Entry(str(finding.id), check=finding.check, tolerance=tolerance, quick=quick)


def gone(report: Report, entries: Mapping[str, Entry], judged: Comparison) -> list[str]:
    """Only those that this run would have seen. A random search proves nothing."""
    workload, noise = judged.candidate.workload, judged.run.noise
    statuses = {row.name: row.status for row in report.checks}
    if "inconclusive" in (statuses["noise-floor"], statuses["acceptance"]) or START in statuses:
        return []
    done = {name for name, status in statuses.items() if status in ("passed", "failed")}
    done &= {*REGISTRY} if judged.thresholds.min_acceptance is None else {*REGISTRY, "acceptance"}
    done -= {f.check for f in judged.failures if f.crash} | set(judged.candidate.unfinished)
    done |= {START} | ({"", CONNECTIONS} if REGISTRY.keys() <= set(workload.checks) else set())
    done -= {""} if {"inconclusive", "uncovered"} & set(statuses.values()) else set()

    def would_show(id_: str, entry: Entry) -> bool:
        # An entry that does not say how it was found may need float32.
        is_fine = noise.tolerance <= _COARSER * entry.tolerance or not noise.is_coarse
        is_as_large = entry.quick or not workload.quick
        return entry.check in done and is_as_large and (is_fine or id_.startswith(Kind.CRASH))

    return [
        id_
        for id_, entry in entries.items()
        if would_show(id_, entry) and not any(_may_be(f, id_) for f in report.findings)
    ]


def _may_be(finding: Finding, id_: str) -> bool:
    """A finding can hide one that needs more, and one that was not shrunk can name too much."""
    found, listed = (set(name.split("-")) for name in (str(finding.id), id_))
    return found <= listed or listed <= found


def with_known(report: Report, entries: Mapping[str, Entry]) -> Report:
    findings = [
        replace(finding, known=Known(entry.reason, entry.link))
        if (entry := entries.get(finding.id or ""))
        else finding
        for finding in report.findings
    ]
    new = [finding.id for finding in findings if not finding.known]
    reason = report.reason
    if findings:
        reason += f"; new: {', '.join(map(str, new))}" if new else "; every finding is known"
    return replace(report, findings=findings, reason=reason)
