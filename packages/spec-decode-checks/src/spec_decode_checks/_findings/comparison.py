"""Two recordings set against each other, with all that failed."""

import copy
import dataclasses
from collections.abc import Collection, Iterator

import msgspec

from .._model.case import Case
from .._model.errors import UsageError
from .._model.kinds import Kind
from .._model.recording import AGAIN, CandidateRecording, ReferenceRecording, responses
from .._model.report import Row
from .._model.settings import Started
from .._model.workload import Thresholds
from .._oracles.acceptance import impossible_counts, later_rates
from .._oracles.mismatches import Mismatch, Tolerances
from .._oracles.noise import measure, rounds_more
from .._oracles.run_result import RunResult
from .._text_only import pipeline_for
from .acceptance import acceptance_rates, acceptance_row, degraded_row, plain_row, uncounted_row
from .duplicates import mark_duplicates
from .failures import Failure, answer_failures, crash_failures, other_failures, shared_breaches


class Comparison:
    def __init__(
        self,
        reference: ReferenceRecording,
        candidate: CandidateRecording,
        thresholds: Thresholds,
        recorded_apart: bool = False,
        repeated: Collection[int] = (),
    ) -> None:
        everything = list(responses(*candidate.scenario_runs))
        if reference.run_id != candidate.run_id or len(reference.answers) != len(everything):
            raise UsageError(
                "the reference's recording answers another candidate recording: "
                "record the reference again, with --candidate"
            )
        self.reference, self.candidate, self.thresholds = reference, candidate, thresholds
        self.recorded_apart = recorded_apart
        self.identity = identity = candidate.identity or reference.identity
        speculates = identity.capabilities.speculates or bool(candidate.side.speculative_config)
        self.is_text = identity.capabilities.is_text_only
        if identity.capabilities.semantics.name.startswith("openai"):
            speculates = any(e.completion.drafts for e in everything if e.completion)
        self.capabilities = msgspec.structs.replace(identity.capabilities, speculates=speculates)
        self.differs_in_dtype = thresholds.tolerance is None and rounds_more(
            identity, reference.identity, is_a_server=candidate.side.url is not None
        )
        noise = measure(() if self.differs_in_dtype else reference.noise, thresholds.tolerance)
        self.run = RunResult(reference, candidate, noise, pipeline_for(identity).judge, repeated)
        mark_duplicates(self.run.results, candidate.workload.checks)
        self.doubt = impossible_counts(everything, identity.info.draft_length)
        self.rates = {} if self.doubt else acceptance_rates(candidate, identity.capabilities)
        self.acceptance_row, is_degraded = self._acceptance_row()
        tolerances = Tolerances(noise, reference.pieces)
        failures = [
            *answer_failures(self.run.results, candidate, identity.info, tolerances),
            *crash_failures(candidate, reference),
            *other_failures(candidate, reference),
            *self._below_the_floor(is_degraded),
        ]
        # The invariants are vLLM's, and another engine may differ from them on purpose.
        if identity.capabilities.semantics.name == "vllm" and not self.is_text:
            failures += shared_breaches(self.run.results, identity.info, reference.pieces)
        drawn = candidate.workload.exploring.drawn if candidate.workload.exploring else {}
        started = Started(drawn, candidate.side, reference.side, candidate.identity)
        failures = [dataclasses.replace(failure, started=started) for failure in failures]
        self.failures = [failure for failure in failures if not failure.is_shared]
        self.shared_failures = [failure for failure in failures if failure.is_shared]

    def as_started(self, started: Started | None) -> "Comparison":
        """With the sides of another round, to write a failure's script or command from."""
        other, replace = copy.copy(self), msgspec.structs.replace
        if started is not None:
            other.candidate = replace(
                self.candidate, side=started.candidate, identity=started.identity
            )
            other.reference = replace(self.reference, side=started.reference)
            other.identity = started.identity or self.identity
        return other

    def _acceptance_row(self) -> tuple[Row, bool]:
        """And whether it is about a later part of the run."""
        floor, greedy = self.thresholds.min_acceptance, self.rates.get("greedy")
        if self.doubt:
            return uncounted_row(self.doubt), False
        if not self.capabilities.speculates:
            return plain_row(floor, is_sure=not self.is_text), False
        first = acceptance_row(greedy, self.run.results, floor)
        if first.status == "failed":
            return first, False
        degraded = degraded_row(greedy, [*later_rates(self.candidate.scenario_runs)], floor)
        return degraded or first, bool(degraded)

    def _below_the_floor(self, is_degraded: bool) -> Iterator[Failure]:
        row, scenario_runs = self.acceptance_row, self.candidate.scenario_runs
        if row.status == "failed":
            greedy = self.candidate.runs_of("greedy")[0].scenario
            worst = min(later_rates(scenario_runs), key=lambda again: again.rate.high, default=None)
            degrading = worst.after if worst and is_degraded else None
            yield Failure(
                check=row.name,
                mismatch=Mismatch(
                    Kind.LOW_ACCEPTANCE, None, row.detail, variant="later" * is_degraded
                ),
                case=Case(
                    greedy, None, tuple(e.scenario for e in scenario_runs if e.check == degrading)
                ),
                source=AGAIN if is_degraded else row.name,
            )
