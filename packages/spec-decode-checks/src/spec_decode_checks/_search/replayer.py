"""Both engines once more, one at a time, to try cases on."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from .._checks._untargeted import UNTARGETED
from .._engines.interface import Driver
from .._engines.launch import Launcher
from .._findings.comparison import Comparison
from .._findings.failures import Failure, place_in
from .._findings.severity import CARRIERS
from .._model.case import Case
from .._model.errors import EngineCrash, UsageError
from .._model.recording import (
    ReferenceAnswer,
    ReferenceRecording,
    RequestResponse,
    ScenarioRun,
    responses,
)
from .._model.requests import Tokens
from .._model.scenario import Crashed, Preempt, Scenario
from .._model.settings import Drawn, Started
from .._oracles.refusals import Served
from .._oracles.request_result import Judge, RequestResult
from .._runner.identity import identify, recorded_side
from .._runner.reference_engine import ReferenceEngine
from .._runner.texts import add_texts
from .._runner.traces import masked, with_masked
from .._text_only import pipeline_for

OUT_OF_TIME = "the time ran out: raise --shrink-minutes"


class Stopped(Exception):
    """Nothing more can be tried. The message says why."""


class Trial(NamedTuple):
    case: Case
    scenario_run: ScenarioRun | None  # of the case's own scenario
    crash: Crashed | None = None
    crashed_after: tuple[Scenario, ...] = ()  # those of other trials on the same engine

    @property
    def answers(self) -> list[RequestResponse]:
        """The failing request's, one for each choice."""
        everything = responses(self.scenario_run) if self.scenario_run else ()
        return [e for e in everything if e.outcome.request == self.case.failing_request]


class Replayer:
    def __init__(
        self, reference: Launcher, candidate: Launcher, judged: Comparison, drawn: Drawn
    ) -> None:
        self.judged, self.drawn, self.as_given = judged, drawn, (reference, candidate)
        self.info = judged.identity.info
        self.is_a_server = candidate.side.url is not None
        self.may_restart_the_reference = reference.side.url is None
        self.varies_settings = bool(judged.candidate.workload.exploring and reference.settings)
        self.deadline = float("inf")
        self._reference, self._candidate = reference.as_the_reference(drawn), candidate.under(drawn)
        self._engine: Driver | None = None
        self._sent: list[Scenario] = []  # to the running engine
        self._is_lost = ""
        self.boot_crash: Crashed | None = None
        self.has_crashed = False
        self._everything = list(responses(*judged.candidate.scenario_runs))
        self._pipeline = pipeline_for(judged.identity)
        self._judge = self._judge_by(judged.reference)

    def under(self, drawn: Drawn, without_the_change: bool = False) -> tuple["Replayer", Started]:
        """With other settings. The candidate's identity is None if it does not start."""
        self.close()
        reference, candidate = self.as_given
        trial = Replayer(
            reference, reference if without_the_change else candidate, self.judged, drawn
        )
        identity, sides = None, (trial._candidate, trial._reference)
        with suppress(Stopped, EngineCrash, UsageError):
            identity = identify(trial._running(), self._candidate.secrets)
        started = Started(drawn, recorded_side(sides[0]), recorded_side(sides[1]), identity)
        trial.judged = self.judged.as_started(started)
        trial.info, trial.deadline = trial.judged.identity.info, self.deadline
        trial._judge = trial._judge_by(trial.judged.reference)
        return trial, started

    def run(self, case: Case, *, fresh: bool = False, again: bool = False) -> Trial:
        """`again` keeps the prefix cache, which no other case may find anything in."""
        if time.monotonic() > self.deadline:
            raise Stopped(OUT_OF_TIME)
        if (fresh or (case.earlier and not again)) and self._sent:
            self.close()
        engine = self._running()
        can_forget = "preempt" in self.judged.identity.capabilities.features
        forget: list[Scenario] = [(Preempt(),)] if can_forget and self._sent else []
        before, self._sent = tuple(self._sent), [*self._sent, *case.earlier, case.scenario]
        try:
            for scenario in (*(() if again else forget), *case.earlier):
                engine.run(scenario)
            trace = engine.run(case.scenario)
        except UsageError as error:
            self.close()
            self._is_lost = self._candidate.secrets.mask(str(error))
            raise Stopped(f"the candidate is gone: {self._is_lost}") from None
        except EngineCrash as error:
            self.close()
            crash, self.has_crashed = Crashed(error.summary, error.traceback), True
            crash = with_masked(self._candidate.secrets, crash, "summary", "traceback")
            return Trial(case, None, crash, before)
        trace = tuple(masked(event, self._candidate.secrets) for event in trace)
        return Trial(case, ScenarioRun(UNTARGETED.name, case.scenario, trace))

    def decode(self, span: Tokens) -> str:
        try:
            return self._running().decode([span])[0]
        except (EngineCrash, UsageError):
            self.close()
            return ""

    def surely_again(self, failure: Failure, trial: Trial) -> Failure | None:
        """Without the reference: its answer still holds while the failing request says the same."""
        if (old := failure.result) is None:
            return None
        for response in trial.answers:
            if (response.request, response.tokens) == (old.response.request, old.response.tokens):
                result = self._judge(response, old.reference)
                if found := self.alike(failure, trial.case, result, failure.pieces):
                    return found
        return None

    def alike(
        self, failure: Failure, case: Case, result: RequestResult, pieces: dict[int, str]
    ) -> Failure | None:
        """The result's failure, if it has the same symptom and needs nothing new."""
        for mismatch in result.excused if failure.is_shared else result.mismatches:
            is_weaker = mismatch.may_be_spike and not failure.mismatch.may_be_spike
            if (mismatch.kind, mismatch.variant) == failure.symptom and not is_weaker:
                found = replace(
                    failure,
                    mismatch=mismatch._replace(duplicate_of=failure.mismatch.duplicate_of),
                    case=case,
                    result=result,
                    place=place_in(result, mismatch, self.info),
                    pieces=pieces,
                    before=None,
                )
                # Without what made it worse, it would be the milder bug that lies under it.
                worse = failure.worse_with(frozenset()) | failure.worse_with(
                    found.traits & CARRIERS
                )
                if found.traits <= failure.traits and (not worse or worse & found.traits):
                    return found
        return None

    def judge(self, trials: Sequence[Trial]) -> tuple[list[list[RequestResult]], dict[int, str]]:
        """For each trial the results of its failing request, and the text of their tokens."""
        asked = [[(response, ReferenceAnswer()) for response in t.answers] for t in trials]
        unknown = self.judged.reference.unknown_token
        items = [item for some in asked for item in some if unknown not in item[0].tokens]
        recording = msgspec.structs.replace(self.judged.reference)
        self.close()
        try:
            with closing(ReferenceEngine(self._reference, may_crash=True)) as engine:
                served = Served(self._everything)
                identity = self.judged.identity
                answers = self._pipeline.answers(engine, recording, identity, served, True)
                answers.fill(items, lambda step, share: None)
                has_text = "text" in identity.capabilities.features
                add_texts(engine, recording, items, has_text)
        except (EngineCrash, UsageError) as error:
            cause = self._reference.secrets.mask(str(error.args[0]))
            raise Stopped(f"the reference failed: {cause}") from None
        recording.pieces = self.judged.reference.pieces | recording.pieces
        self._judge = self._judge_by(recording)
        return [[self._judge(*item) for item in some] for some in asked], recording.pieces

    def close(self) -> None:
        if self._engine is not None:
            engine, self._engine, self._sent = self._engine, None, []
            engine.close()

    def _judge_by(self, reference: ReferenceRecording) -> Judge:
        identity, noise = self.judged.identity, self.judged.run.noise
        return self._pipeline.judge(self._everything, identity, reference, noise)

    def _running(self) -> Driver:
        if self._engine is None and not self._is_lost:
            try:
                self._engine = self._candidate.open()
            except (EngineCrash, UsageError) as error:
                self._is_lost = self._candidate.secrets.mask(str(error.args[0]))
                self.boot_crash = Crashed(error.summary) if isinstance(error, EngineCrash) else None
        if self._engine is None:
            raise Stopped(f"the candidate did not come back: {self._is_lost}")
        return self._engine
