"""What all formats share."""

import io
from collections.abc import Iterator
from pathlib import Path

from ..._model.errors import UsageError

LONGEST_RECORD = 2**26  # characters

# Where it stands in the file, and what stands there.
Record = tuple[str, object]


def lines_of(text: io.TextIOBase, path: Path) -> Iterator[str]:
    while line := text.readline(LONGEST_RECORD):
        if len(line) == LONGEST_RECORD:
            raise too_long(path)
        yield cleaned(line, path).removeprefix("\ufeff")  # of a file that was appended


def cleaned(text: str, path: Path) -> str:
    if "\0" in text:
        raise UsageError(f"{path} holds NUL characters: save it as UTF-8 text, JSON or CSV")
    return text


def too_long(path: Path) -> UsageError:
    return UsageError(f"{path} has a record of over {LONGEST_RECORD:,} characters: remove it")
