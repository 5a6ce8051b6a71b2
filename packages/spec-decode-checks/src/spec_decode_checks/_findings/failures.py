"""Each thing that went wrong in a run, with what it would take to meet it again."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._checks import EVERY_CHECK
from .._model import traits
from .._model.case import Case, Tally
from .._model.kinds import DRAWN, Kind
from .._model.recording import START, CandidateRecording, Episode, ReferenceRecording
from .._model.scenario import Crashed, Finished, crash_in
from .._model.side import EngineInfo
from .._model.traits import Traits
from .._oracles.judgement import Judgement
from .._oracles.lookup import Place, place_of
from .._oracles.problems import LATE, STEADY, Problem, Standard
from .severity import Severity

CONNECTIONS = "connections"
# A network drops some by itself, and then on both sides.
_MORE_DROPS = 3
# What stays of a crash when its message is reworded.
_CRASH_SITES = (
    (r"^([\w.]+) in (\S+?)(?::|$)", r"\1 \2"),
    (r"^the process ended with (signal \d+|code)", r"\1"),
    (r"no answer in", "hang"),
    (r" answered (\d+)", r"status \1"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Failure:
    check: str  # whose row it fails
    problem: Problem
    case: Case
    source: str  # the check that replays it; empty: the whole run
    judgement: Judgement | None = None
    crash: Crashed | None = None
    tally: Tally | None = None
    place: Place | None = None
    pieces: dict[int, str] = field(default_factory=dict)
    may_be_of_logprobs: bool = False  # an error that the run's logprobs show would explain it
    goes_with: traits.Traits | None = None  # of the whole run: it is gone without such requests
    # What the engine had been through, unless the case is known to do without.
    before: Sequence[Episode] | None = ()
    severity: Severity | None = None  # of its run

    @property
    def kind(self) -> Kind:
        return self.problem.kind

    @property
    def symptom(self) -> tuple[Kind, str]:
        return self.kind, self.problem.variant

    @property
    def is_in_text(self) -> bool:
        outcome = self.judgement.exchange.outcome if self.judgement else None
        return isinstance(outcome, Finished) and outcome.spelling is not None

    @property
    def is_of_the_whole_run(self) -> bool:
        """Its request is only the one that showed it most."""
        is_steady = self.kind == Kind.STEADY_ERROR or self.problem.variant == STEADY
        return is_steady or (
            self.kind in (Kind.WRONG_DISTRIBUTION, Kind.DEPENDENT_CHOICES) and self.tally is None
        )

    @cached_property
    def traits(self) -> traits.Traits:
        if self.is_of_the_whole_run or not (self.judgement or self.crash or self.tally):
            return frozenset()
        if self.crash:
            return traits.traits_of(self.case) | self._history
        request, position = self.case.request, self.problem.position
        emitted = len(self.judgement.exchange.tokens) if self.judgement else 0
        found = traits.traits_of(self.case, emitted if position is None else position)
        if position is not None and position > traits.LATEST_EARLY:
            found |= {traits.LONG}
        if self.problem.variant == LATE and emitted > (request.max_tokens or emitted):
            found |= {traits.MAX_TOKENS}
        if self.kind in DRAWN:
            found -= {"temperature"} if request.temperature == 1 else set()
            found -= {"n"} if self.kind == Kind.DEPENDENT_CHOICES else set()
            found -= {traits.LONG} if self.tally else set()
        return (found | self._history) - traits.SHOWING

    def worse_with(self, needs: Traits) -> Traits:
        """Those of its traits that show another bug than one with these needs."""
        if self.severity is None or not self.traits:
            return frozenset()
        return self.traits & self.severity.aggravating(self.symptom, needs)

    @property
    def _history(self) -> set[str]:
        return set() if self.before is None else {traits.HISTORY}

    @property
    def size(self) -> tuple[int, list[str], int, int]:
        """Between equally many traits the names decide, so that each run chooses alike."""
        case, position = self.case, self.problem.position
        tokens = case.tokens if position is None else len(case.request.prompt) + position
        return len(self.traits), sorted(self.traits), tokens, len(case.requests)


def answer_failures(
    judgements: Sequence[Judgement],
    candidate: CandidateRecording,
    info: EngineInfo,
    standard: Standard,
) -> Iterator[Failure]:
    owners = {kind: name for name in candidate.effort.checks for kind in EVERY_CHECK[name].claims}
    places = {id(episode): place for place, episode in enumerate(candidate.episodes)}
    severity = Severity(judgements, info, standard)
    largest_gap = max(
        (
            float(np.nan_to_num(j.comparison.gaps, posinf=0).max(initial=0))
            for j in judgements
            if j.comparison
            and any(problem.kind == Kind.WRONG_RAW_LOGPROBS for problem in j.problems)
        ),
        default=0,
    )
    for _, group in itertools.groupby(judgements, lambda j: id(j.exchange.episode)):
        some = [judgement for judgement in group if judgement.problems]
        before = candidate.episodes[: places[id(some[0].exchange.episode)]] if some else []
        for judgement in some:
            episode = judgement.exchange.episode
            for problem in {problem.label: problem for problem in judgement.problems}.values():
                yield Failure(
                    check=owners.get(problem.kind, episode.check),
                    problem=problem,
                    case=Case(episode.scenario, judgement.exchange.outcome.request),
                    source="" if problem.needs_whole_run else episode.check,
                    judgement=judgement,
                    place=place_in(judgement, problem, info),
                    pieces=standard.pieces,
                    may_be_of_logprobs=problem.margin <= 2 * largest_gap,
                    before=before,
                    severity=severity,
                )


def place_in(judgement: Judgement, problem: Problem, info: EngineInfo) -> Place | None:
    exchange = judgement.exchange
    if exchange.completion is None or problem.position is None or problem.kind == Kind.STEADY_ERROR:
        return None
    # It is the token before that should have ended the request.
    position = problem.position - (problem.variant == LATE)
    return place_of(exchange.request.prompt, exchange.completion, position, info)


def crash_failures(
    candidate: CandidateRecording, reference: ReferenceRecording
) -> Iterator[Failure]:
    for place, episode in enumerate(candidate.episodes):
        if (crash := crash_in(episode.trace)) and crash.signature not in reference.shared_crashes:
            check = EVERY_CHECK.get(episode.check)
            message = check.explain(crash, episode, candidate.episodes) if check else crash.summary
            earlier = reversed(candidate.episodes[:place])
            since_boot = itertools.takewhile(lambda e: not crash_in(e.trace), earlier)
            yield Failure(
                check=episode.check,
                problem=Problem(Kind.CRASH, None, message, variant=site_of(crash)),
                case=Case(episode.scenario),
                source=episode.check,
                crash=crash,
                before=list(since_boot)[::-1],
            )


def site_of(crash: Crashed) -> str:
    matches = ((re.search(pattern, crash.summary), site) for pattern, site in _CRASH_SITES)
    return next((found.expand(site) for found, site in matches if found), "")


def other_failures(
    candidate: CandidateRecording, reference: ReferenceRecording
) -> Iterator[Failure]:
    if candidate.identity is not None and candidate.identity.probes != reference.identity.probes:
        message = "the candidate and the reference turn the same prompt into other tokens"
        problem = Problem(Kind.WRONG_PROMPT, None, message)
        yield Failure(check=START, problem=problem, case=Case(()), source=START)
    if len(dropped := candidate.dropped) >= _MORE_DROPS * (1 + len(reference.dropped)):
        message = (
            f"the candidate dropped {len(dropped)} connections, and the reference "
            f"{len(reference.dropped)}: {dropped[0]}"
        )
        problem = Problem(Kind.DROPPED_CONNECTIONS, None, message)
        yield Failure(check=CONNECTIONS, problem=problem, case=Case(()), source="")
    for name in candidate.effort.checks:
        episodes = [episode for episode in candidate.episodes if episode.check == name]
        for episode, problem in EVERY_CHECK[name].judge(episodes):
            yield Failure(check=name, problem=problem, case=Case(episode.scenario), source=name)
