"""The report and the progress of a run, in a terminal or a CI log."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from .._record.source import Progress
from .._report import Finding, Report
from . import wording

_WIDTH = 100
_TRACEBACK_LINES = 8
_STYLES = {
    "lossless": "bold green",
    "broken": "bold red",
    "passed": "green",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "unsupported": "dim",
    "uncovered": "yellow",
}


def print_report(report: Report) -> None:
    _render(report, Console(width=None if sys.stdout.isatty() else _WIDTH))


def plain_text(report: Report) -> str:
    output = io.StringIO()
    _render(report, Console(file=output, width=_WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


@contextmanager
def progress_display(log: Path | None) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each step elsewhere."""
    console = Console(stderr=True)
    if log is not None:
        print(f"Engine logs: {log}", file=sys.stderr)
    columns = (SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def advance(step: str, share: float) -> None:
            if bar.disable and step != bar.tasks[0].description:
                print(f"{step} ...", file=sys.stderr)
            bar.update(task, description=step, completed=max(share, bar.tasks[0].completed))

        yield advance


def _render(report: Report, console: Console) -> None:
    def text(content: str, style: str = "") -> Text:
        """Engines' and users' words are never markup, and never steer the terminal."""
        content = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], content)
        return Text(
            content.encode(console.encoding, "backslashreplace").decode(console.encoding), style
        )

    table = Table("check", "result", "detail", box=None, pad_edge=False)
    for row in report.checks:
        table.add_row(text(row.name), text(row.status, _STYLES[row.status]), text(row.detail))
    console.print(text(f"{report.model} on {report.candidate}\n"), soft_wrap=True)
    console.print(table)
    for finding in report.findings:
        console.print(text("\n" + wording.finding_heading(finding), _STYLES["failed"]))
        for line in _finding_lines(finding):
            console.print(text(f"  {line}"), soft_wrap=True)
    console.print(text("\n" + wording.coverage_sentence(report.coverage)))
    for note in report.notes:
        console.print(text(note), soft_wrap=True)
    console.print(text(f"\n{report.verdict.upper()}: {report.reason}", _STYLES[report.verdict]))


def _finding_lines(finding: Finding) -> Iterator[str]:
    yield finding.message
    if (excerpt := finding.excerpt) is not None:
        before = "".join([*excerpt.prompt, *excerpt.before][-12:])
        yield f"text:    {before!r} >>{excerpt.token!r}<<"
    if request := wording.finding_request(finding):
        yield f"request: {request}"
    for line in finding.traceback.splitlines()[-_TRACEBACK_LINES:]:
        yield f"| {line}"
    yield f"replay:  {finding.replay}"
