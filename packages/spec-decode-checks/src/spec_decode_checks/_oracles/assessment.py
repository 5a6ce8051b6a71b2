"""Every answer of a run judged: each alone, then for what only many together can show."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from .._model.kinds import Kind
from .._model.recording import CandidateRecording, Exchange, ReferenceRecording, exchanges
from .._model.scenario import Malformed
from .._model.side import EngineInfo
from .gaps import Comparison
from .judgement import Judge, Judgement
from .lookup import offsets_of
from .noise import Noise
from .problems import STEADY, Problem, Standard
from .sampling import SampledTokens
from .spikes import Spikes, count_spikes
from .steady import SteadyErrors
from .suspects import Suspect, may_repeat, suspect_in

_ENOUGH_POSITIONS = 5000
_REPEATS = "; it is so in every batch, which noise is not"


class Assessment:
    def __init__(
        self,
        reference: ReferenceRecording,
        candidate: CandidateRecording,
        noise: Noise,
        judge: type[Judge],
        repeated: Collection[int] = (),
    ) -> None:
        """`repeated` numbers the judgements whose spike came again in other batches."""
        identity = candidate.identity or reference.identity
        info, is_text = identity.info, identity.capabilities.is_text_only
        standard = Standard(noise, reference.pieces)
        self.noise = noise
        self.judgements = judge_each(reference, candidate, noise, judge)
        self.sampled = SampledTokens([] if is_text else self.judgements, info, standard)
        self.paired = judge.weigh_pairs(self.judgements)
        self.spikes = _usual_spikes(self.judgements, noise)
        self.suspects = [*_excuse_spikes(self.judgements, noise, repeated)] if self.spikes else []
        self.repeated = len(repeated)
        # Sending them again tells more.
        self.may_be_faults = self.may_repeat(self.suspects)
        # Positions outside a verification would dilute an error of speculation.
        verified = SteadyErrors(list(_inside_blocks(self.judgements, info)), standard)
        steady = SteadyErrors(self.raw_comparisons, standard)
        self.smallest_scale_error = steady.smallest_scale_error()
        symptoms = [*steady.symptoms(), *(f"after a draft, {s}" for s in verified.symptoms())]
        kinds = {problem.kind for judgement in self.judgements for problem in judgement.problems}
        if symptoms and Kind.WRONG_RAW_LOGPROBS not in kinds:
            self._blame_the_widest(symptoms[0])
        prompted = [(j, j.prompt_comparison) for j in self.judgements if j.prompt_comparison]
        if Kind.WRONG_PROMPT_LOGPROBS not in kinds:
            for symptom in SteadyErrors([c for _, c in prompted], standard).symptoms():
                prompted[0][0].note(
                    Problem(Kind.WRONG_PROMPT_LOGPROBS, None, symptom, variant=STEADY)
                )

    @property
    def raw_comparisons(self) -> list[Comparison]:
        return [c for j in self.judgements if (c := j.comparison) is not None and c.is_raw]

    @property
    def has_doubtful_spikes(self) -> bool:
        """The reference has none, and nothing shows that the candidate's are noise."""
        return self.may_be_faults and self.spikes is not None and not self.spikes.reference_count

    def may_repeat(self, suspects: Sequence[Suspect]) -> bool:
        return bool(suspects) and may_repeat(suspects, _comparisons(self.judgements))

    def _blame_the_widest(self, symptom: str) -> None:
        compared = [(j, j.comparison.gaps) for j in self.judgements if j.comparison is not None]
        judgement, gaps = max(compared, key=lambda pair: float(np.median(pair[1])))
        judgement.note(
            Problem(Kind.STEADY_ERROR, int(gaps.argmax()), symptom, needs_whole_run=True)
        )


def judge_each(
    reference: ReferenceRecording, candidate: CandidateRecording, noise: Noise, kind: type[Judge]
) -> list[Judgement]:
    def counts(exchange: Exchange) -> bool:
        """The greedy prompts always run. Unless they are asked for, they need only be readable."""
        unreadable = isinstance(exchange.outcome, Malformed)
        unreadable |= reference.unknown_token in exchange.tokens
        return unreadable or exchange.check in candidate.effort.checks

    identity, effort = candidate.identity or reference.identity, candidate.effort
    everything = list(exchanges(*candidate.episodes))
    judge = kind(everything, identity, reference, noise)
    pairs = zip(everything, reference.answers, strict=True)
    judgements = [judge(exchange, answer) for exchange, answer in pairs if counts(exchange)]
    if identity.capabilities.dialect.lacks_draft_logprobs and "logprobs" not in effort.wanted:
        for judgement in judgements:
            judgement.problems = [p for p in judgement.problems if p.kind != Kind.MISSING_LOGPROBS]
    return judgements


def needs_more_noise(judgements: Sequence[Judgement], noise: Noise) -> bool:
    """Whether a larger sample of the reference's own noise could settle the candidate's spikes."""
    counts = _spikes_by_check(judgements, noise)
    whole, too_large = counts[0], _has_plain_fault(judgements, noise)
    if not noise.by_kind or not whole.count or any(count.are_faults for count in counts):
        return False
    if noise.is_coarse and too_large:
        return False
    explained = whole.are_usual and not too_large
    return not explained and whole.reference_positions < max(whole.positions, _ENOUGH_POSITIONS)


def _has_plain_fault(judgements: Sequence[Judgement], noise: Noise) -> bool:
    return any(comparison.beyond(noise.ceiling).any() for comparison in _comparisons(judgements))


def _spikes_by_check(judgements: Sequence[Judgement], noise: Noise) -> list[Spikes]:
    """Of the whole run, then of each check: a fault at a boundary is rare only in the whole."""
    groups = defaultdict(list)
    for judgement in judgements:
        groups[judgement.exchange.check].append(judgement)
    return [_count(group, noise) for group in (judgements, *groups.values())]


def _usual_spikes(judgements: Sequence[Judgement], noise: Noise) -> Spikes | None:
    """The least likely count of spikes, if they are few enough to be noise."""
    if noise.is_given or not noise.by_kind:
        return None
    counts = _spikes_by_check(judgements, noise)
    seen = count_spikes(_comparisons(judgements), noise)
    plain_fault = _has_plain_fault(judgements, noise)
    # In float32 the reference must show that the model has spikes. In 16 bits any logprob may.
    possible = seen.reference_count or (noise.is_coarse and seen.count)
    if not possible or plain_fault or any(count.are_faults for count in counts):
        return None
    return next((count for count in counts if count.are_suspect), counts[0])


def _excuse_spikes(
    judgements: Sequence[Judgement], noise: Noise, repeated: Collection[int]
) -> Iterator[Suspect]:
    for number, judgement in enumerate(judgements):
        spikes = [p for p in judgement.problems if _is_spike(p, judgement, noise)]
        judgement.problems = [problem for problem in judgement.problems if problem not in spikes]
        if number in repeated:
            judgement.problems += [p._replace(message=p.message + _REPEATS) for p in spikes]
        elif spikes:
            yield suspect_in(number, judgement, spikes, noise.tolerance)


def _is_spike(problem: Problem, judgement: Judgement, noise: Noise) -> bool:
    """Where the candidate gave logprobs, they must show the spike that a token is blamed on."""
    comparison = judgement.comparison
    if not problem.may_be_spike or comparison is None or problem.position is None:
        return problem.may_be_spike
    row = judgement.row_of(problem.position)
    return row >= len(comparison.gaps) or bool(comparison.beyond(noise.tolerance)[row])


def _count(judgements: Sequence[Judgement], noise: Noise) -> Spikes:
    unseen = [
        problem
        for judgement in judgements
        for problem in judgement.problems
        if problem.may_be_spike
        and (
            judgement.comparison is None
            or judgement.row_of(problem.position or 0) == len(judgement.comparison.gaps)
        )
    ]
    positions = sum(len(j.exchange.tokens) for j in judgements if j.comparison is None)
    return count_spikes(_comparisons(judgements), noise, len(unseen), positions + len(unseen))


def _comparisons(judgements: Sequence[Judgement]) -> list[Comparison]:
    return [c for j in judgements for c in (j.comparison, j.prompt_comparison) if c is not None]


def _inside_blocks(judgements: Sequence[Judgement], info: EngineInfo) -> Iterator[Comparison]:
    for judgement in judgements:
        comparison, answer = judgement.comparison, judgement.exchange.completion
        if comparison and comparison.is_raw and answer is not None and judgement.starts is None:
            offsets = offsets_of(judgement.exchange.request.prompt, answer, info)
            if len(inside := np.flatnonzero(offsets[: len(comparison.gaps)])):
                yield comparison.at(inside)
