"""A report, set against the findings that the user knows of."""

from collections.abc import Mapping

from msgspec.structs import replace

from .._checks import REGISTRY
from .._model.recording import START
from .._model.report import Known
from .._storage.known import Entry
from .report import Report


def gone(report: Report, entries: Mapping[str, Entry]) -> list[str]:
    """Only where the check that had found it was carried out. A random search proves nothing."""
    statuses = {row.name: row.status for row in report.checks}
    done = {name for name, status in statuses.items() if status in ("passed", "failed")}
    done &= {*REGISTRY, "acceptance"}
    done |= set() if START in statuses else {START}
    done |= {""} if REGISTRY.keys() <= statuses.keys() else set()
    found = {finding.id for finding in report.findings}
    return [id_ for id_, entry in entries.items() if id_ not in found and entry.check in done]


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
