"""The result of a run. The attributes are the keys of its JSON file."""

import os
from pathlib import Path
from typing import Literal, Self

import msgspec

from ._engine import Request
from ._errors import UsageError
from ._files import read_limited, write_atomically

FORMAT_VERSION = 1
_MAX_MIB = 256

Verdict = Literal["lossless", "broken", "inconclusive"]
Status = Literal["passed", "failed", "inconclusive", "unsupported", "uncovered"]


class Row(msgspec.Struct, frozen=True):
    name: str
    status: Status
    detail: str


class Excerpt(msgspec.Struct, frozen=True, kw_only=True):
    """The text of each token around a fault."""

    prompt: list[str]
    before: list[str]
    token: str
    after: list[str]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    check: str
    kind: str
    message: str
    replay: str
    count: int = 1
    requests: list[Request] = []  # the smallest failing request, or the batch that crashed
    position: int | None = None
    excerpt: Excerpt | None = None
    traceback: str = ""


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    tokens: int
    accepted: int
    rejected: int
    bonus: int
    smallest_logprob_error: float
    smallest_leniency: float | None


class NoiseFloor(msgspec.Struct, frozen=True, kw_only=True):
    tolerance: float
    largest_gaps: dict[str, float]
    # Positions, by the least n for which their gap is at most tolerance * 10**n.
    reference_decades: dict[int, int]
    candidate_decades: dict[int, int]


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float


class Acceptance(msgspec.Struct, frozen=True, kw_only=True):
    rate: Estimate
    mean_length: Estimate
    by_position: list[Estimate]


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    alarm: float  # log10, as is the evidence
    evidence: dict[str, list[tuple[int, float]]]


class _Versioned(msgspec.Struct):
    format_version: int


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """What `check()` returns. `str(report)` is the text that the command prints."""

    format_version: int = FORMAT_VERSION
    verdict: Verdict
    reason: str
    model: str
    reference: str
    candidate: str
    checks: list[Row]
    findings: list[Finding]
    coverage: Coverage
    noise: NoiseFloor
    acceptance: dict[str, Acceptance]
    sampling: Sampling
    notes: list[str]

    def assert_lossless(self) -> None:
        """Raise AssertionError with the whole report, unless the verdict is lossless."""
        __tracebackhide__ = True
        if self.verdict != "lossless":
            raise AssertionError(f"speculative decoding is {self.verdict}\n\n{self}")

    def write_json(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def write_html(self, path: str | os.PathLike[str]) -> None:
        from ._output.html import page

        write_atomically(Path(path), page(self).encode())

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
        from ._output.terminal import plain_text

        return plain_text(self)
