"""The result of a run. The attributes are the keys of its JSON file.

Those that may be UNSET are absent where they do not apply, and from the first release's files.
"""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from .kinds import Kind
from .requests import Request
from .scenario import Scenario
from .side import Role, Setup

FORMAT_VERSION = 1

Verdict = Literal["lossless", "broken", "inconclusive"]
Status = Literal["passed", "failed", "inconclusive", "unsupported", "uncovered"]

CHANGED_CODE = "changed-code"
DUPLICATE = "some of its requests meet the fault of"
LOST = "the candidate was lost before its end: see the notes"
_EXIT_CODES = {"lossless": 0, "broken": 1, "inconclusive": 3}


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


class Recurrence(msgspec.Struct, frozen=True):
    times: int
    tries: int


class Known(msgspec.Struct, frozen=True):
    reason: str
    link: str


class Hunk(msgspec.Struct, frozen=True):
    file: str
    line: int  # in the candidate
    diff: str


class ChangedLines(msgspec.Struct, frozen=True):
    file: str
    first: int  # 0: the whole file
    last: int
    ran: bool
    text: str  # of the first
    reach: str  # what would make them run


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
    scenario: Scenario | UnsetType = UNSET  # all that ran with it
    id: str | UnsetType = UNSET
    earlier: tuple[Scenario, ...] | UnsetType = UNSET  # what must run before that
    needs: list[str] | UnsetType = UNSET
    conditions: str | UnsetType = UNSET
    recurrence: Recurrence | UnsetType = UNSET  # in a fresh engine
    known: Known | UnsetType = UNSET
    reproducer: str | UnsetType = UNSET
    prompt: str | UnsetType = UNSET  # of the smallest request, where that was sent as text
    # Without them it is gone. Empty: the base has it too.
    hunks: list[Hunk] | UnsetType = UNSET


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    tokens: int
    accepted: int
    rejected: int
    bonus: int
    smallest_logprob_error: float
    smallest_leniency: float | None
    smallest_scale_error: float | UnsetType | None = UNSET
    # By check, where any failed: how many of its requests did, and how many there were.
    failed_requests: dict[str, tuple[int, int]] | UnsetType = UNSET


class Bounds(msgspec.Struct, frozen=True, kw_only=True):
    """Of the answers that were judged."""

    longest_prompt: int
    longest_output: int
    not_tested: list[str]
    unit: str | UnsetType = UNSET  # of all lengths in the report, if not tokens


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
    mean_length: Estimate | None  # None: the engine counts drafts only in total
    by_position: list[Estimate]


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    alarm: float  # log10, as is the evidence
    evidence: dict[str, list[tuple[int, float]]]


class Result(msgspec.Struct, frozen=True, kw_only=True):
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
    bounds: Bounds | UnsetType = UNSET
    environment: dict[Role, Setup] | UnsetType = UNSET
    # Both sides have these, so they do not enter the verdict.
    engine_bugs: list[Finding] | UnsetType = UNSET
    changes: list[ChangedLines] | UnsetType = UNSET  # between two sources


def exit_code(result: Result) -> int:
    """Known findings are let pass, if the run could have shown a new one."""
    if result.verdict != "broken" or not all(finding.known for finding in result.findings):
        return _EXIT_CODES[result.verdict]
    unsure = {row.detail for row in result.checks if row.status == "inconclusive"}
    is_blind = any(not detail.startswith(DUPLICATE) for detail in unsure)
    is_explained = any(finding.kind == Kind.CRASH for finding in result.findings)
    is_partial = LOST in unsure or not all(lines.ran for lines in result.changes or ())
    return _EXIT_CODES["inconclusive"] if is_partial or (is_blind and not is_explained) else 0
