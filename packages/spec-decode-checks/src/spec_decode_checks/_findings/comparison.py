"""Two recordings set against each other, with all that failed."""

from collections.abc import Collection, Iterator

import msgspec

from .._model.case import Case
from .._model.errors import UsageError
from .._model.kinds import Kind
from .._model.recording import AGAIN, CandidateRecording, ReferenceRecording, exchanges
from .._model.report import Row
from .._model.workload import Limits
from .._oracles.acceptance import impossible_counts, later_rates
from .._oracles.assessment import Assessment
from .._oracles.noise import measure
from .._oracles.problems import Problem, Standard
from .._text_only import pipeline_for
from .acceptance import acceptance_rates, acceptance_row, plain_row, uncounted_row, worn_row
from .echoes import mark_echoes
from .failures import Failure, answer_failures, crash_failures, other_failures


class Judged:
    def __init__(
        self,
        reference: ReferenceRecording,
        candidate: CandidateRecording,
        limits: Limits,
        recorded_apart: bool = False,
        repeated: Collection[int] = (),
    ) -> None:
        everything = list(exchanges(*candidate.episodes))
        if reference.run_id != candidate.run_id or len(reference.answers) != len(everything):
            raise UsageError(
                "the reference's recording answers another candidate recording: "
                "record the reference again, with --candidate"
            )
        self.reference, self.candidate, self.limits = reference, candidate, limits
        self.recorded_apart = recorded_apart
        self.identity = identity = candidate.identity or reference.identity
        speculates = identity.capabilities.speculates or bool(candidate.side.speculative_config)
        self.is_text = identity.capabilities.is_text_only
        if identity.capabilities.dialect.name.startswith("openai"):
            speculates = any(e.completion.drafts for e in everything if e.completion)
        self.capabilities = msgspec.structs.replace(identity.capabilities, speculates=speculates)
        noise = measure(reference.noise, limits.tolerance)
        self.run = Assessment(reference, candidate, noise, pipeline_for(identity).judge, repeated)
        mark_echoes(self.run.judgements, candidate.effort.checks)
        self.doubt = impossible_counts(everything, identity.info.draft_length)
        self.rates = {} if self.doubt else acceptance_rates(candidate, identity.capabilities)
        self.acceptance_row, is_worn = self._acceptance_row()
        standard = Standard(noise, reference.pieces)
        self.failures = [
            *answer_failures(self.run.judgements, candidate, identity.info, standard),
            *crash_failures(candidate, reference),
            *other_failures(candidate, reference),
            *self._below_the_floor(is_worn),
        ]

    def _acceptance_row(self) -> tuple[Row, bool]:
        """And whether it is about a later part of the run."""
        floor, greedy = self.limits.min_acceptance, self.rates.get("greedy")
        if self.doubt:
            return uncounted_row(self.doubt), False
        if not self.capabilities.speculates:
            return plain_row(floor, is_sure=not self.is_text), False
        first = acceptance_row(greedy, self.run.judgements, floor)
        if first.status == "failed":
            return first, False
        worn = worn_row(greedy, [*later_rates(self.candidate.episodes)], floor)
        return worn or first, bool(worn)

    def _below_the_floor(self, is_worn: bool) -> Iterator[Failure]:
        row, episodes = self.acceptance_row, self.candidate.episodes
        if row.status == "failed":
            greedy = next(episode.scenario for episode in episodes if episode.check == "greedy")
            worst = min(later_rates(episodes), key=lambda again: again.rate.high, default=None)
            wearing = worst.after if worst and is_worn else None
            yield Failure(
                check=row.name,
                problem=Problem(Kind.LOW_ACCEPTANCE, None, row.detail, variant="later" * is_worn),
                case=Case(greedy, None, tuple(e.scenario for e in episodes if e.check == wearing)),
                source=AGAIN if is_worn else row.name,
            )
