"""The report as text."""

import io

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._model.report import Result
from . import wording

WIDTH = 100
_STYLES = {
    "lossless": "bold green",
    "broken": "bold red",
    "passed": "green",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "unsupported": "dim",
    "uncovered": "yellow",
}


def plain_text(report: Result) -> str:
    output = io.StringIO()
    render(report, Console(file=output, width=WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def render(report: Result, console: Console) -> None:
    def text(content: str, style: str = "") -> Text:
        """Engines' and users' words are never markup."""
        content = wording.printable(content)
        return Text(
            content.encode(console.encoding, "backslashreplace").decode(console.encoding), style
        )

    table = Table("check", "result", "detail", box=None, pad_edge=False)
    for row in report.checks:
        table.add_row(text(row.name), text(row.status, _STYLES[row.status]), text(row.detail))
    for line in (f"{report.model} on {report.candidate}", *wording.source_lines(report), ""):
        console.print(text(line), soft_wrap=True)
    console.print(table)
    bugs = report.engine_bugs or []
    for finding in (*report.findings, *bugs):
        if bugs and finding is bugs[0]:
            console.print(text(f"\n{wording.ENGINE_BUGS}:", "bold"))
        heading, *lines = wording.finding_text(finding)
        console.print(text("\n" + heading, _STYLES["uncovered" if finding.known else "failed"]))
        for line in lines:
            console.print(text(line), soft_wrap=True)
    if changes := wording.change_lines(report):
        console.print(text("\n".join(["", *changes])), soft_wrap=True)
    console.print(text("\n" + wording.coverage_sentence(report)))
    for note in filter(None, (wording.bounds_sentence(report), *report.notes)):
        console.print(text(note), soft_wrap=True)
    verdict = f"\n{report.verdict.upper()}: {report.reason}"
    console.print(text(verdict, _STYLES[report.verdict]), soft_wrap=True)
