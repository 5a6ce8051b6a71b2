"""JSON: several documents in a row, or the items of a list, one at a time."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._model.errors import UsageError
from .lines import LONGEST_RECORD, Record, cleaned, too_long
from .records import is_part_of_a_prompt

_BLOCK = 2**20
_SPACE = re.compile(r"[\s\ufeff]*")
_WRAPPERS = ("prompts", "data", "questions", "examples")


def json_records(text: io.TextIOBase, path: Path) -> Iterator[Record]:
    stream, is_first = _Stream(text, path), True
    while mark := stream.peek():
        where = f"line {stream.line}"
        if mark == "[":
            yield from _of_a_list(stream, where)
        elif mark == "{" and is_first:
            yield from _of_a_wrapper(stream, where)
        else:
            yield where, stream.value()
        is_first = False


def _of_a_list(stream: "_Stream", where: str) -> Iterator[Record]:
    """It may be one prompt itself."""
    items = (stream.value() for _ in stream.members("]"))
    for number, item in enumerate(items, 1):
        if number == 1 and is_part_of_a_prompt(item):
            yield where, [item, *items]
        else:
            yield f"item {number}", item


def _of_a_wrapper(stream: "_Stream", where: str) -> Iterator[Record]:
    """Or of an object that turns out to wrap no list."""
    fields: dict[str, Any] = {}
    wraps = False
    for _ in stream.members("}"):
        name = str(stream.value())
        stream.take(":")
        is_a_record = not {"prompt", "messages"}.isdisjoint(fields) and name != "prompts"
        if name.lower() in _WRAPPERS and stream.peek() == "[" and not (wraps or is_a_record):
            wraps = True
            yield from _of_a_list(stream, where)
        else:
            fields[name] = stream.value()
    yield from [] if wraps else [(where, fields)]


class _Stream:
    """The `json` module reads each value, but would want a whole list in memory."""

    def __init__(self, text: io.TextIOBase, path: Path) -> None:
        self._text, self._path = text, path
        self._decoder = json.JSONDecoder()
        self._buffer, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def take(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise self._bad(f"Expecting {' or '.join(map(repr, marks))}", self._at)
        self._advance(self._at + 1)
        return mark

    def members(self, closing: str) -> Iterator[None]:
        """The caller reads each."""
        self.take("[{")
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) != closing:
            yield

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # No token goes on past the end of its line.
                if "\n" in self._buffer[error.pos :] or not self._fill():
                    raise self._bad(error.msg, error.pos) from None
            except RecursionError:
                raise self._bad("Nested too deeply", self._at) from None
            else:
                # The block may have cut a number.
                if len(self._buffer) - end > 2 or not self._fill():
                    self._advance(end)
                    return value

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        unread = len(self._buffer) - self._at
        if unread > LONGEST_RECORD:
            raise too_long(self._path)
        if more := cleaned(self._text.read(max(_BLOCK, unread)), self._path):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _bad(self, cause: str, position: int) -> UsageError:
        line = self.line + self._buffer.count("\n", self._at, position)
        near = self._buffer[max(position - 20, 0) : position + 20]
        return UsageError(
            f"{self._path}, line {line}: bad JSON ({cause}) near {near!r}. "
            "Correct it, or name the file .txt to read each line as a prompt"
        )
