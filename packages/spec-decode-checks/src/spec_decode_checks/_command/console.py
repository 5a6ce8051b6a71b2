"""Writing to streams that their reader may have closed, as `| head` does."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.progress import Progress as Bar

from .._model.report import Result
from .._model.workload import Progress
from .._report.terminal import WIDTH, render


def say(text: str, stream: TextIO | None, end: str = "\n") -> None:
    """A reader that has left changes neither the run nor its exit code."""
    if stream is None:
        return
    try:
        stream.write(text + end)
        stream.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_report(report: Result) -> None:
    console = Console(width=None if sys.stdout and sys.stdout.isatty() else WIDTH)
    with console.capture() as captured:
        render(report, console)
    say(captured.get(), sys.stdout, end="")


@contextmanager
def progress_display(log: Path | None) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each step elsewhere."""
    if log is not None:
        say(f"Engine logs: {log}", sys.stderr)
    shown, done = ("", 0), 0.0

    def as_line(step: str, share: float) -> None:
        nonlocal shown, done
        done = share if _starts_anew(step, shown[0]) else max(done, share)
        if (step, int(10 * done)) != shown:
            shown = step, int(10 * done)
            say(f"[{done:4.0%}] {step}", sys.stderr)

    if not (sys.stderr and sys.stderr.isatty()):
        yield as_line
        return
    columns = (
        *(SpinnerColumn(), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()),
        TextColumn("left  {task.description}"),
    )
    with Bar(
        *columns, console=Console(stderr=True), transient=True, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("", total=1)

        def as_bar(step: str, share: float) -> None:
            if _starts_anew(step, bar.tasks[0].description):
                bar.reset(task)
            bar.update(task, description=step, completed=max(share, bar.tasks[0].completed))

        yield as_bar


def _starts_anew(step: str, before: str) -> bool:
    """Shrinking has a budget of its own."""
    return step.startswith("shrinking") and not before.startswith("shrinking")
