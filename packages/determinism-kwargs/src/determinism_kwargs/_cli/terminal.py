"""Tables on standard output and progress on standard error. Text is never read as markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

NO_VALUE = "-"


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, lines: bool = False
) -> None:
    columns = [Column(header, overflow="fold") for header in headers]
    table = Table(*columns, box=box.HORIZONTALS if lines else box.SIMPLE_HEAD, show_lines=lines)
    table.show_edge = table.pad_edge = False
    for row in rows:
        table.add_row(*map(Text, row))
    # A log has no width to fit, and a folded number there is hard to search for.
    Console(width=None if sys.stdout.isatty() else 140).print(table)
    print()


def figure(value: float | None) -> str:
    return NO_VALUE if value is None else f"{value:.2g}"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; elsewhere a line for each step, which suits CI logs."""
    start = time.monotonic()

    def stamped(message: str) -> str:
        minutes, seconds = divmod(round(time.monotonic() - start), 60)
        return f"[{minutes}:{seconds:02}] {message}"

    if sys.stderr.isatty():
        with Console(stderr=True).status("") as status:
            yield lambda message: status.update(Text(stamped(message)))
    else:
        yield lambda message: print(stamped(message), file=sys.stderr, flush=True)
