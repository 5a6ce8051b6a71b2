"""The public form of a result, with its files."""

import os
from pathlib import Path
from typing import Self

import msgspec

from .._model.errors import UsageError
from .._model.report import FORMAT_VERSION, Result, exit_code
from .._storage.files import read_limited, write_atomically
from .html import page
from .junit import junit
from .markdown import summary
from .terminal import plain_text

_MAX_MIB = 256


class _Versioned(msgspec.Struct):
    format_version: int


class Report(Result, frozen=True, kw_only=True):
    """What `check()` returns. `str(report)` is the text that the command prints."""

    def assert_lossless(self) -> None:
        """Raise AssertionError with the whole report, unless it is lossless but for `known`."""
        __tracebackhide__ = True
        if exit_code(self):
            subject = "speculative decoding" if self.acceptance else "the candidate"
            raise AssertionError(f"{subject} is {self.verdict}\n\n{self}")

    def write_json(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def write_html(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), page(self).encode())

    def write_junit(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), junit(self))

    def write_markdown(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), summary(self).encode())

    @classmethod
    def read_json(cls, path: str | os.PathLike[str]) -> Self:
        content = read_limited(Path(path), _MAX_MIB, "report").removeprefix(b"\xef\xbb\xbf")
        try:
            version = msgspec.json.decode(content, type=_Versioned).format_version
            if version <= FORMAT_VERSION:
                return msgspec.json.decode(content, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{path} is no whole report ({error}): write it again") from None
        raise UsageError(
            f"{path} has format version {version} and this release reads up to {FORMAT_VERSION}: "
            "upgrade spec-decode-checks"
        )

    def __str__(self) -> str:
        return plain_text(self)
