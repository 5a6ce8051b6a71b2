"""The hunks between two versions of a file, and the file with some of them reverted."""

import difflib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .._model.report import Hunk

_Lines = tuple[bytes, ...]
_MOST_SHOWN = 20


class Edit(NamedTuple):
    file: str
    start: int  # the index of its first line in the candidate
    old: _Lines
    new: _Lines

    @property
    def is_code(self) -> bool:
        return not self.file.endswith(".py") or _code(self.old) != _code(self.new)

    def as_hunk(self) -> Hunk:
        lines = [*_shown("-", self.old), *_shown("+", self.new)]
        return Hunk(self.file, self.start + 1, "\n".join(lines))


def edits(file: str, old: bytes | None, new: bytes | None) -> Iterator[Edit]:
    before, after = (tuple((content or b"").splitlines()) for content in (old, new))
    if not file.endswith(".py") or None in (old, new):
        yield Edit(file, 0, before, after)
        return
    for kind, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield Edit(file, c, before[a:b], after[c:d])


def with_reverted(old: bytes | None, new: bytes | None, some: Collection[Edit]) -> bytes | None:
    """None if there is then no such file."""
    if old is None or new is None or not all(edit.file.endswith(".py") for edit in some):
        return old
    lines = new.splitlines()
    for edit in sorted(some, reverse=True):
        lines[edit.start : edit.start + len(edit.new)] = edit.old
    return b"\n".join([*lines, b""])


def _code(lines: _Lines) -> list[bytes]:
    return [line.rstrip() for line in lines if line.strip()[:1] not in (b"", b"#")]


def _shown(sign: str, lines: _Lines) -> Iterator[str]:
    yield from (sign + line.decode(errors="replace") for line in lines[:_MOST_SHOWN])
    if len(lines) > _MOST_SHOWN:
        yield f"{sign}... and {len(lines) - _MOST_SHOWN} more lines"
