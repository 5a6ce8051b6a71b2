"""What is done to an engine, and what comes of it.

Requests are numbered from 0 in the order of their `Submit`. A scenario is over when all have ended.
"""

import re

import msgspec

from . import STORED_NAMES
from .requests import Completion, Message, Request, Tokens
from .scores import Scores
from .text_only import TokenizedText

PREFILL_SPEEDUP = 8

# Which tensor lies nearest to a stray address is a matter of chance.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|-?\d+|(?<= at )/\S*/|(?<=illegal memory access: it ).*")


class Submit(msgspec.Struct, frozen=True, omit_defaults=True, tag="submit"):
    """Those that follow each other reach the engine together."""

    request: Request
    # What the model says without the parameter under test: it shows where that took effect.
    unconstrained: Tokens = ()


class Wait(msgspec.Struct, frozen=True, tag="wait"):
    """Let the engine work until a streamed request has this many tokens, or has ended."""

    request: int
    tokens: int


class Abort(msgspec.Struct, frozen=True, tag="abort"):
    request: int


class Preempt(msgspec.Struct, frozen=True, tag="preempt"):
    """Take their cache from all running requests."""


class ExhaustKvCache(msgspec.Struct, frozen=True, tag="squeeze"):
    """Take all free cache until the scenario ends, so that the running requests compete for it."""


class ProfileRun(msgspec.Struct, frozen=True, tag="profile-run"):
    """Make the largest step that the model runner is sized for."""


class ReadBudget(msgspec.Struct, frozen=True, tag="read-budget"):
    """Once all earlier requests have ended, add a `TokenBudget` to the trace."""


Step = Submit | Wait | Abort | Preempt | ExhaustKvCache | ProfileRun | ReadBudget
Scenario = tuple[Step, ...]


class Chunk(msgspec.Struct, frozen=True, tag="chunk"):
    """Part of a stream arrived. The request's `Finished` holds what its chunks add up to."""

    request: int
    size: int


# Ends the name of a field that an answer lacks. A server that lacks one may still not lie in it.
MISSING = " (missing)"


class Finished(
    msgspec.Struct, frozen=True, omit_defaults=True, tag="finished", rename=STORED_NAMES
):
    request: int
    completion: Completion
    # By field: how one in which the answer repeats a value is missing or disagrees.
    contradictions: dict[str, str] = {}
    other_choices: tuple[Completion, ...] = ()
    prompt_scores: Scores | None = None  # of the prompt's tokens after the `unscored`
    message: Message | None = None  # in place of the completion's text
    tokenized: TokenizedText | None = None  # of an answer whose tokens are characters
    # By its own rules, the engine has no raw logprobs for such an answer.
    is_without_logprobs: bool = False
    # For `logprob_token_ids` and `prompt_logprob_token_ids`, whose ids these list.
    id_scores: Scores | None = None
    prompt_id_scores: Scores | None = None
    cached_tokens: int | None = None


class Refused(msgspec.Struct, frozen=True, omit_defaults=True, tag="refused"):
    request: int
    reason: str
    # For what the model happened to say, or for lack of room: others like it may well be served.
    is_by_chance: bool = False


class Aborted(msgspec.Struct, frozen=True, tag="aborted"):
    request: int


class Malformed(msgspec.Struct, frozen=True, tag="malformed"):
    """The answer is missing, or cannot be read as one."""

    request: int
    reason: str


class Crashed(msgspec.Struct, frozen=True, tag="crashed"):
    summary: str
    traceback: str = ""

    @property
    def signature(self) -> str:
        """Equal for crashes that differ in an index alone. Recordings hold it, so it must stay."""
        return re.sub(r"-?\d+", "N", self.summary)

    def is_like(self, other: "Crashed") -> bool:
        """But for an index, an address or a kernel's checkout."""
        return _INCIDENTAL.sub("N", self.summary) == _INCIDENTAL.sub("N", other.summary)


class TokenBudget(msgspec.Struct, frozen=True, kw_only=True, tag="token-budget"):
    scheduler_tokens: int
    runner_tokens: int
    max_sequences: int
    peak_verified: int  # the fullest step with drafts, without its prefills


class Counted(msgspec.Struct, frozen=True, kw_only=True, tag="counted"):
    """What the engine's own counters say of the scenario. None: it has no such counter."""

    cached_tokens: int | None = None
    preemptions: int | None = None
    completed: int | None = None  # choices that it generated to their end


Outcome = Finished | Refused | Aborted | Malformed
Event = Chunk | Outcome | Crashed | TokenBudget | Counted
Trace = tuple[Event, ...]


def submits(scenario: Scenario) -> list[Submit]:
    return [step for step in scenario if isinstance(step, Submit)]


def work_of(*requests: Request) -> float:
    """About how long they take, in decoded tokens."""
    return sum(r.n * (r.max_tokens or 1) + len(r.prompt) / PREFILL_SPEEDUP for r in requests)


def outcomes(scenario: Scenario, trace: Trace) -> list[Outcome]:
    """One for each request, or none after a crash."""
    if crash_in(trace):
        return []
    ended = {event.request: event for event in trace if isinstance(event, Outcome)}
    numbers = range(len(submits(scenario)))
    return [ended.get(n) or Malformed(n, "the request never ended") for n in numbers]


def counted_in(trace: Trace) -> Counted:
    return next((event for event in trace if isinstance(event, Counted)), Counted())


def crash_in(trace: Trace) -> Crashed | None:
    return next((event for event in trace if isinstance(event, Crashed)), None)
