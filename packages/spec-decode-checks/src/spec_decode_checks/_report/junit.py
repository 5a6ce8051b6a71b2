"""The report for a CI system: a test case for each row."""

from xml.etree import ElementTree

from .._model.report import CHANGED_CODE, Result, Row, exit_code
from . import wording

_SUITE = "spec-decode-checks"


def junit(report: Result) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=_SUITE)
    rows = list(report.checks)
    if report.verdict == "inconclusive" and all(row.status != "inconclusive" for row in rows):
        rows.append(Row("verdict", "inconclusive", report.reason))
    if limits := wording.emulation_limits(report.environment):
        rows.append(Row("compiled-kernels", "unsupported", f"not tested: {', '.join(limits)}"))
    for bug in report.engine_bugs or ():
        rows.append(Row(f"engine-bug: {bug.id}", "unsupported", f"on both sides: {bug.message}"))
    for row in rows:
        case = ElementTree.SubElement(suite, "testcase", classname=_SUITE, name=row.name)
        tag, message = _outcome(report, row)
        findings = (finding for finding in report.findings if finding.check == row.name)
        lines = [line for finding in findings for line in wording.finding_text(finding)]
        lines += wording.change_lines(report) if row.name == CHANGED_CODE else []
        message, text = map(wording.printable, (message, "\n".join(lines)))
        if tag is None:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            ElementTree.SubElement(case, tag, message=message).text = text
    suite.set("tests", str(len(rows)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return document + b"\n"


def _outcome(report: Result, row: Row) -> tuple[str | None, str]:
    """No case fails in a run that exits with 0."""
    own = [finding for finding in report.findings if finding.check == row.name]
    if row.status == "passed":
        return None, row.detail
    if row.status == "failed" and own and all(finding.known for finding in own):
        return "skipped", f"known: {row.detail}"
    if row.status in ("unsupported", "uncovered") or exit_code(report) == 0:
        return "skipped", f"{row.status}: {row.detail}"
    return "failure" if row.status == "failed" else "error", row.detail
