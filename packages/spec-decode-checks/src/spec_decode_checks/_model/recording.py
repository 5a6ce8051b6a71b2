"""Everything that the two engines answered: all that a verdict is drawn from."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from . import STORED_NAMES
from .requests import Completion, Message, Request, Tokens
from .scenario import Finished, Outcome, Scenario, Submit, Trace, counted_in, outcomes, submits
from .scores import Scores
from .side import Identity, Side
from .text_only import Odds
from .workload import TIMEOUT, Workload

# Stands in place of a check for what happens before the first.
START = "start"
# And for the greedy prompts when they are asked again, to see whether drafts are still accepted.
AGAIN = "greedy-again"


class ScenarioRun(msgspec.Struct, frozen=True):
    check: str
    scenario: Scenario
    trace: Trace


class RequestResponse(NamedTuple):
    """One request of a scenario run, or one of its choices."""

    scenario_run: ScenarioRun
    submit: Submit
    outcome: Outcome
    choice: int = 0

    @property
    def check(self) -> str:
        return self.scenario_run.check

    @property
    def request(self) -> Request:
        return self.submit.request

    @property
    def completion(self) -> Completion | None:
        return self.outcome.completion if isinstance(self.outcome, Finished) else None

    @property
    def tokens(self) -> Tokens:
        return self.completion.tokens if self.completion else ()

    @property
    def computed(self) -> int:
        """How many of its prompt's tokens are known not to have come from the cache."""
        cached = getattr(self.outcome, "cached_tokens", None)
        if cached is None:
            cached = counted_in(self.scenario_run.trace).cached_tokens
        return max(len(self.request.prompt) - (cached or 0), 0)


def responses(*scenario_runs: ScenarioRun) -> Iterator[RequestResponse]:
    for scenario_run in scenario_runs:
        ended = outcomes(scenario_run.scenario, scenario_run.trace)
        for submit, outcome in zip(submits(scenario_run.scenario), ended, strict=False):
            yield RequestResponse(scenario_run, submit, outcome)
            if isinstance(outcome, Finished):
                for choice, answer in enumerate(outcome.other_choices, 1):
                    lacks = outcome.is_without_logprobs
                    other = Finished(outcome.request, answer, is_without_logprobs=lacks)
                    yield RequestResponse(scenario_run, submit, other, choice)


class CandidateRecording(msgspec.Struct, kw_only=True, tag="candidate", rename=STORED_NAMES):
    run_id: str
    side: Side
    workload: Workload
    prompt_file: str | None = None
    prompt_arguments: tuple[str, ...] = ()
    timeout: float = TIMEOUT
    identity: Identity | None = None  # None: it never started
    scenario_runs: list[ScenarioRun] = []
    notes: list[str] = []
    unfinished: tuple[str, ...] = ()  # the checks that it was lost before the end of
    dropped: list[str] = []  # how each connection failed that was tried again
    # False: from format version 1, which had no checksum and kept too little for most invariants.
    verified: bool = True

    def runs_of(self, check: str) -> list[ScenarioRun]:
        return [each for each in self.scenario_runs if each.check == check]


class OwnAnswer(msgspec.Struct, frozen=True):
    """An answer that the reference generated."""

    request: Request
    finished: Finished
    readings: tuple[str, ...] = ()


class ReferenceAnswer(msgspec.Struct, kw_only=True, omit_defaults=True, rename=STORED_NAMES):
    """The reference's side of one response."""

    # What the reference's tokenizer makes of the candidate's tokens.
    readings: tuple[str, ...] = ()
    scores: Scores | None = None
    prompt_scores: Scores | None = None
    rerun: OwnAnswer | None = None
    # Of a streamed chat, where the rerun's message is another than the candidate's.
    unstreamed: Message | None = None
    # The largest bias for the candidate's token that left the reference with its own.
    bias_margin: float | None = None
    odds: Odds | None = None  # in its place, for text
    # The same for the token that a repetition penalty ruled out, where both sides did so.
    effect: float | None = None
    # Why it has neither scores nor a rerun.
    limit: str | None = None


class NoisePair(msgspec.Struct, frozen=True):
    """The reference against itself."""

    kind: str
    one: Scores
    other: Scores


class ReferenceRecording(msgspec.Struct, kw_only=True, tag="reference"):
    run_id: str
    side: Side | None  # None: started as the candidate was, but for speculation
    identity: Identity
    answers: list[ReferenceAnswer] = []  # one for each of the candidate's responses
    noise: list[NoisePair] = []
    # They show which invariants the engine keeps at all.
    own_answers: list[OwnAnswer] = []
    pieces: dict[int, str] = {}
    unknown_token: int | None = None  # emitted by the candidate, and beyond the vocabulary
    shared_crashes: list[str] = []  # signatures of the candidate's crashes that it has too
    crashed_runs: list[ScenarioRun] = []  # its own, on requests that no check planned
    repeats_seeds: bool = False  # it was seen to draw the same tokens from the same seed
    dropped: list[str] = []  # as the candidate's
    verified: bool = True  # as the candidate's
