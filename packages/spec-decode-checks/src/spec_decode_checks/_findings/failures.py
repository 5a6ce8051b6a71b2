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
from .._model.recording import START, CandidateRecording, ReferenceRecording, ScenarioRun
from .._model.requests import constraints_of
from .._model.scenario import Crashed, Finished, crash_in
from .._model.settings import Drawn, Started
from .._model.side import EngineInfo
from .._model.traits import Traits
from .._oracles.lookup import Place, place_of
from .._oracles.mismatches import LATE, SYSTEMATIC, Mismatch, Tolerances
from .._oracles.request_result import RequestResult
from .severity import Severity

CONNECTIONS = "connections"
# A network drops some by itself, and then on both sides.
_MORE_DROPS = 3
# What stays of a crash when its message is reworded.
_CRASH_SITES = (
    (r"\bthe kernel (\w+)(?: at |:| would hang)", r"\1"),  # all are raised by the emulator's launch
    (r"^([\w.]+) in (\S+?)(?::|$)", r"\1 \2"),
    (r"^the process ended with (signal \d+|code)", r"\1"),
    (r"no answer in", "hang"),
    (r" answered (\d+)", r"status \1"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Failure:
    check: str  # whose row it fails
    mismatch: Mismatch
    case: Case
    source: str  # the check that replays it; empty: the whole run
    result: RequestResult | None = None
    crash: Crashed | None = None
    tally: Tally | None = None
    place: Place | None = None
    pieces: dict[int, str] = field(default_factory=dict)
    may_be_of_logprobs: bool = False  # an error that the run's logprobs show would explain it
    goes_with: traits.Traits | None = None  # of the whole run: it is gone without such requests
    # What the engine had been through, unless the case is known to do without.
    before: Sequence[ScenarioRun] | None = ()
    severity: Severity | None = None  # of its run
    started: Started | None = None
    is_shared: bool = False  # the reference has it too, so it says nothing of the change
    reference_has_it: bool = False  # once it is sent the same scenarios

    @property
    def drawn(self) -> Drawn:
        return self.started.drawn if self.started else {}

    @property
    def kind(self) -> Kind:
        return self.mismatch.kind

    @property
    def symptom(self) -> tuple[Kind, str]:
        return self.kind, self.mismatch.variant

    @property
    def is_in_text(self) -> bool:
        outcome = self.result.response.outcome if self.result else None
        return isinstance(outcome, Finished) and outcome.tokenized is not None

    @property
    def is_of_the_whole_run(self) -> bool:
        """Its request is only the one that showed it most."""
        is_systematic = self.kind == Kind.SYSTEMATIC_ERROR or self.mismatch.variant == SYSTEMATIC
        return (
            is_systematic
            or self.kind == Kind.UNREPEATED_SEED
            or (
                self.kind in (Kind.WRONG_DISTRIBUTION, Kind.DEPENDENT_CHOICES)
                and self.tally is None
            )
        )

    @cached_property
    def traits(self) -> traits.Traits:
        if self.is_of_the_whole_run or not (self.result or self.crash or self.tally):
            return frozenset()
        if self.crash:
            return traits.traits_of(self.case) | self._history
        request, position = self.case.request, self.mismatch.position
        emitted = len(self.result.response.tokens) if self.result else 0
        found = traits.traits_of(self.case, emitted if position is None else position)
        if position is not None and position > traits.LATEST_EARLY:
            found |= {traits.LONG}
        if self.mismatch.variant == LATE and emitted > (request.max_tokens or emitted):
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
        case, position = self.case, self.mismatch.position
        tokens = case.tokens if position is None else len(case.request.prompt) + position
        return len(self.traits), sorted(self.traits), tokens, len(case.requests)


def answer_failures(
    results: Sequence[RequestResult],
    candidate: CandidateRecording,
    info: EngineInfo,
    tolerances: Tolerances,
) -> Iterator[Failure]:
    owners = {kind: name for name in candidate.workload.checks for kind in EVERY_CHECK[name].claims}
    places = {id(scenario_run): place for place, scenario_run in enumerate(candidate.scenario_runs)}
    severity = Severity(results, info, tolerances)
    largest_gap = max(
        (
            float(np.nan_to_num(r.comparison.gaps, posinf=0).max(initial=0))
            for r in results
            if r.comparison
            and any(mismatch.kind == Kind.WRONG_RAW_LOGPROBS for mismatch in r.mismatches)
        ),
        default=0,
    )
    for _, group in itertools.groupby(results, lambda r: id(r.response.scenario_run)):
        some = [result for result in group if result.mismatches]
        before = (
            candidate.scenario_runs[: places[id(some[0].response.scenario_run)]] if some else []
        )
        for result in some:
            scenario_run = result.response.scenario_run
            for mismatch in {mismatch.label: mismatch for mismatch in result.mismatches}.values():
                yield Failure(
                    check=scenario_run.check
                    if constraints_of(result.response.request) and mismatch.kind in DRAWN
                    else owners.get(mismatch.kind, scenario_run.check),
                    mismatch=mismatch,
                    case=Case(scenario_run.scenario, result.response.outcome.request),
                    source="" if mismatch.needs_whole_run else scenario_run.check,
                    result=result,
                    place=place_in(result, mismatch, info),
                    pieces=tolerances.pieces,
                    may_be_of_logprobs=mismatch.margin <= 2 * largest_gap,
                    before=before,
                    severity=severity,
                )


def place_in(result: RequestResult, mismatch: Mismatch, info: EngineInfo) -> Place | None:
    response = result.response
    if (
        response.completion is None
        or mismatch.position is None
        or mismatch.kind == Kind.SYSTEMATIC_ERROR
    ):
        return None
    # It is the token before that should have ended the request.
    position = mismatch.position - (mismatch.variant == LATE)
    return place_of(response.request.prompt, response.completion, position, info)


def crash_failures(
    candidate: CandidateRecording, reference: ReferenceRecording
) -> Iterator[Failure]:
    for place, scenario_run in enumerate(candidate.scenario_runs):
        if crash := crash_in(scenario_run.trace):
            check = EVERY_CHECK.get(scenario_run.check)
            message = (
                check.explain(crash, scenario_run, candidate.scenario_runs)
                if check
                else crash.summary
            )
            earlier = reversed(candidate.scenario_runs[:place])
            since_boot = itertools.takewhile(lambda e: not crash_in(e.trace), earlier)
            yield Failure(
                check=scenario_run.check,
                mismatch=Mismatch(Kind.CRASH, None, message, variant=site_of(crash)),
                case=Case(scenario_run.scenario),
                source=scenario_run.check,
                crash=crash,
                before=list(since_boot)[::-1],
                is_shared=crash.signature in reference.shared_crashes,
            )
    for scenario_run in reference.crashed_runs:
        if crash := crash_in(scenario_run.trace):
            mismatch = Mismatch(Kind.CRASH, None, crash.summary, variant=site_of(crash))
            name, case = scenario_run.check, Case(scenario_run.scenario)
            yield Failure(
                check=name, mismatch=mismatch, case=case, source=name, crash=crash, is_shared=True
            )


def shared_breaches(
    results: Sequence[RequestResult], info: EngineInfo, pieces: dict[int, str]
) -> Iterator[Failure]:
    for result in results:
        scenario_run, number = result.response.scenario_run, result.response.outcome.request
        # An engine need not have a field, but may not lie in it.
        for breach in (each for each in result.excused if each.kind != Kind.MISSING_FIELD):
            yield Failure(
                check=scenario_run.check,
                mismatch=breach,
                case=Case(scenario_run.scenario, number),
                source=scenario_run.check,
                result=result,
                place=place_in(result, breach, info),
                pieces=pieces,
                is_shared=True,
            )


def site_of(crash: Crashed) -> str:
    matches = ((re.search(pattern, crash.summary), site) for pattern, site in _CRASH_SITES)
    return next((found.expand(site) for found, site in matches if found), "")


def other_failures(
    candidate: CandidateRecording, reference: ReferenceRecording
) -> Iterator[Failure]:
    if candidate.identity is not None and candidate.identity.probes != reference.identity.probes:
        message = "the candidate and the reference turn the same prompt into other tokens"
        mismatch = Mismatch(Kind.WRONG_PROMPT, None, message)
        yield Failure(check=START, mismatch=mismatch, case=Case(()), source=START)
    if len(dropped := candidate.dropped) >= _MORE_DROPS * (1 + len(reference.dropped)):
        message = (
            f"the candidate dropped {len(dropped)} connections, and the reference "
            f"{len(reference.dropped)}: {dropped[0]}"
        )
        mismatch = Mismatch(Kind.DROPPED_CONNECTIONS, None, message)
        yield Failure(check=CONNECTIONS, mismatch=mismatch, case=Case(()), source="")
    for name in candidate.workload.checks:
        for scenario_run, mismatch in EVERY_CHECK[name].judge(candidate.runs_of(name)):
            yield Failure(
                check=name, mismatch=mismatch, case=Case(scenario_run.scenario), source=name
            )
