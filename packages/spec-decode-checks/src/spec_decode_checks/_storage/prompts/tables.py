"""CSV and TSV. The header is the row that names a prompt's column, whatever stands above it."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._model.errors import UsageError
from .lines import LONGEST_RECORD, Record
from .records import NAMES, key_of

_SEPARATORS = ",;\t|"
# A spreadsheet quotes only for its own separator, which a single column does not show.
_NONE = "\x1f"
_ROWS_SEARCHED = 30


class _Header(NamedTuple):
    line: int  # its last; 0: there is none
    names: list[str]
    separator: str


def has_a_header(opening: str, separator: str) -> bool:
    header = _named_header(opening, separator, None)
    return header is not None and len(header.names) > 1


def table_records(
    lines: Iterable[str], opening: str, column: str | None, path: Path
) -> Iterator[Record]:
    limit = csv.field_size_limit(LONGEST_RECORD)
    try:
        header, lines = _header(opening, column, path), iter(lines)
        start = len([*itertools.islice(lines, header.line)]) + 1
        rows = csv.reader(lines, delimiter=header.separator, strict=True, skipinitialspace=True)
        for cells in rows:
            if any(cell.strip() for cell in cells[len(header.names) :]):
                raise csv.Error(f"it has {len(cells)} cells, and the header {len(header.names)}")
            if any(cell.strip() for cell in cells) and cells != header.names:
                yield f"line {start}", dict(zip(header.names, cells, strict=False))
            start = header.line + rows.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {start}: {error}. Put each cell with a separator or a quote in double "
            "quotes, or name the file .txt to read each line as a prompt"
        ) from None
    finally:
        csv.field_size_limit(limit)


def _header(opening: str, column: str | None, path: Path) -> _Header:
    named = [_named_header(opening, separator, column) for separator in (_NONE, *_SEPARATORS)]
    if header := max(filter(None, named), key=lambda header: len(header.names), default=None):
        return header
    # Of rows that are all equally wide, but for a title.
    tables = [(s, [cells for _, cells in _rows(opening, s)]) for s in _SEPARATORS]
    even = [(s, rows) for s, rows in tables if len({*map(len, rows[len(rows) > 2 :])}) == 1]
    separator, rows = max(even or tables[:1], key=lambda table: max(map(len, table[1]), default=0))
    widest = max(rows, key=len, default=[""])
    if len(widest) == 1 and column is None:
        return _Header(0, ["prompt"], _NONE)
    numbers = [str(number) for number in range(1, len(widest) + 1)]
    if column in numbers:
        return _Header(0, numbers, separator)
    lack = f"has no column {column!r}" if column else "does not say which column has the prompts"
    choices = ", ".join(f"{name!r:.40}" for name in widest)
    raise UsageError(
        f"{path} {lack}: give --prompt-column one of {choices}, or a number if it has no header"
    )


def _named_header(opening: str, separator: str, column: str | None) -> _Header | None:
    wanted = {key_of(column)} if column else NAMES
    if column and column.isdigit():
        return None
    rows = _rows(opening, separator)
    places = [n for n, (_, cells) in enumerate(rows) if not wanted.isdisjoint(map(key_of, cells))]
    if not places:
        return None
    is_a_title = places[0] + 1 in places and sum(map(bool, rows[places[0]][1])) == 1
    return _Header(*rows[places[is_a_title]], separator)


def _rows(opening: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first that are not empty, each with its last line."""
    text = io.StringIO(opening.replace("\0", ""), newline=None)
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    filled = ((rows.line_num, cells) for cells in rows if "".join(cells).strip())
    return list(itertools.islice(filled, _ROWS_SEARCHED))
