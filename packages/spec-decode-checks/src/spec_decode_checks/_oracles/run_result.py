"""Every answer of a run judged: each alone, then for what only many together can show."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from .._model.kinds import Kind
from .._model.recording import CandidateRecording, ReferenceRecording, RequestResponse, responses
from .._model.scenario import Malformed
from .._model.side import EngineInfo
from .gaps import LogprobComparison
from .lookup import offsets_of
from .mismatches import SYSTEMATIC, Mismatch, Tolerances
from .noise import Noise
from .paired_draws import PairedDraws, weigh_constrained
from .request_result import Judge, RequestResult
from .sampling import SampledTokens
from .seeds import unrepeated
from .spikes import Spikes, count_spikes
from .suspects import Suspect, may_repeat, suspect_in
from .systematic import SystematicErrors

_ENOUGH_POSITIONS = 5000
_REPEATS = "; it is so in every batch, which noise is not"


class RunResult:
    def __init__(
        self,
        reference: ReferenceRecording,
        candidate: CandidateRecording,
        noise: Noise,
        judge: type[Judge],
        repeated: Collection[int] = (),
    ) -> None:
        """`repeated` numbers the results whose spike came again in other batches."""
        identity = candidate.identity or reference.identity
        info, is_text = identity.info, identity.capabilities.is_text_only
        tolerances = Tolerances(noise, reference.pieces)
        self.noise = noise
        self.results = judge_each(reference, candidate, noise, judge)
        self.sampled = SampledTokens([] if is_text else self.results, info, tolerances)
        self.paired = (
            PairedDraws(self.results).count if is_text else weigh_constrained(self.results)
        )
        for result, mismatch in unrepeated(self.results, info, tolerances):
            result.note(mismatch) if reference.repeats_seeds else result.excused.append(mismatch)
        self.spikes = _usual_spikes(self.results, noise)
        self.suspects = [*_excuse_spikes(self.results, noise, repeated)] if self.spikes else []
        self.repeated = len(repeated)
        # Sending them again tells more.
        self.may_be_faults = self.may_repeat(self.suspects)
        # Positions outside a verification would dilute an error of speculation.
        verified = SystematicErrors(list(_inside_blocks(self.results, info)), tolerances)
        systematic = SystematicErrors(self.raw_comparisons, tolerances)
        self.smallest_scale_error = systematic.smallest_scale_error()
        symptoms = [*systematic.symptoms(), *(f"after a draft, {s}" for s in verified.symptoms())]
        kinds = {mismatch.kind for result in self.results for mismatch in result.mismatches}
        if symptoms and Kind.WRONG_RAW_LOGPROBS not in kinds:
            self._blame_the_widest(symptoms[0])
        prompted = [(r, r.prompt_comparison) for r in self.results if r.prompt_comparison]
        if Kind.WRONG_PROMPT_LOGPROBS not in kinds:
            for symptom in SystematicErrors([c for _, c in prompted], tolerances).symptoms():
                prompted[0][0].note(
                    Mismatch(Kind.WRONG_PROMPT_LOGPROBS, None, symptom, variant=SYSTEMATIC)
                )

    @property
    def raw_comparisons(self) -> list[LogprobComparison]:
        return [c for r in self.results if (c := r.comparison) is not None and c.is_raw]

    @property
    def has_doubtful_spikes(self) -> bool:
        """The reference has none, and nothing shows that the candidate's are noise."""
        return self.may_be_faults and self.spikes is not None and not self.spikes.reference_count

    @property
    def has_signs_of_a_fault(self) -> bool:
        """Too few for a finding."""
        is_suspect = self.spikes is not None and self.spikes.are_suspect
        return is_suspect or self.has_doubtful_spikes or any(r.undecided for r in self.results)

    def may_repeat(self, suspects: Sequence[Suspect]) -> bool:
        return bool(suspects) and may_repeat(suspects, _comparisons(self.results))

    def _blame_the_widest(self, symptom: str) -> None:
        compared = [(r, r.comparison.gaps) for r in self.results if r.comparison is not None]
        result, gaps = max(compared, key=lambda pair: float(np.median(pair[1])))
        result.note(
            Mismatch(Kind.SYSTEMATIC_ERROR, int(gaps.argmax()), symptom, needs_whole_run=True)
        )


def judge_each(
    reference: ReferenceRecording, candidate: CandidateRecording, noise: Noise, kind: type[Judge]
) -> list[RequestResult]:
    def counts(response: RequestResponse) -> bool:
        """The greedy prompts always run. Unless they are asked for, they need only be readable."""
        unreadable = isinstance(response.outcome, Malformed)
        unreadable |= reference.unknown_token in response.tokens
        return unreadable or response.check in candidate.workload.checks

    identity, workload = candidate.identity or reference.identity, candidate.workload
    everything = list(responses(*candidate.scenario_runs))
    judge = kind(everything, identity, reference, noise)
    pairs = zip(everything, reference.answers, strict=True)
    results = [judge(response, answer) for response, answer in pairs if counts(response)]
    if identity.capabilities.semantics.lacks_draft_logprobs and "logprobs" not in workload.wanted:
        for result in results:
            result.mismatches = [p for p in result.mismatches if p.kind != Kind.MISSING_LOGPROBS]
    return results


def needs_more_noise(results: Sequence[RequestResult], noise: Noise) -> bool:
    """Whether a larger sample of the reference's own noise could settle the candidate's spikes."""
    counts = _spikes_by_check(results, noise)
    whole, too_large = counts[0], _has_plain_fault(results, noise)
    if not noise.by_kind or not whole.count or any(count.are_faults for count in counts):
        return False
    if noise.is_coarse and too_large:
        return False
    explained = whole.are_usual and not too_large
    return not explained and whole.reference_positions < max(whole.positions, _ENOUGH_POSITIONS)


def _has_plain_fault(results: Sequence[RequestResult], noise: Noise) -> bool:
    return any(comparison.beyond(noise.ceiling).any() for comparison in _comparisons(results))


def _spikes_by_check(results: Sequence[RequestResult], noise: Noise) -> list[Spikes]:
    """Of the whole run, then of each check: a fault at a boundary is rare only in the whole."""
    groups = defaultdict(list)
    for result in results:
        groups[result.response.check].append(result)
    return [_count(group, noise) for group in (results, *groups.values())]


def _usual_spikes(results: Sequence[RequestResult], noise: Noise) -> Spikes | None:
    """The least likely count of spikes, if they are few enough to be noise."""
    if noise.is_given or not noise.by_kind:
        return None
    counts = _spikes_by_check(results, noise)
    seen = count_spikes(_comparisons(results), noise)
    plain_fault = _has_plain_fault(results, noise)
    # In float32 the reference must show that the model has spikes. In 16 bits any logprob may.
    possible = seen.reference_count or (noise.is_coarse and seen.count)
    if not possible or plain_fault or any(count.are_faults for count in counts):
        return None
    return next((count for count in counts if count.are_suspect), counts[0])


def _excuse_spikes(
    results: Sequence[RequestResult], noise: Noise, repeated: Collection[int]
) -> Iterator[Suspect]:
    for number, result in enumerate(results):
        spikes = [p for p in result.mismatches if _is_spike(p, result, noise)]
        result.mismatches = [mismatch for mismatch in result.mismatches if mismatch not in spikes]
        if number in repeated:
            result.mismatches += [p._replace(message=p.message + _REPEATS) for p in spikes]
        elif spikes:
            yield suspect_in(number, result, spikes, noise.tolerance)


def _is_spike(mismatch: Mismatch, result: RequestResult, noise: Noise) -> bool:
    """Where the candidate gave logprobs, they must show the spike that a token is blamed on."""
    comparison = result.comparison
    if not mismatch.may_be_spike or comparison is None or mismatch.position is None:
        return mismatch.may_be_spike
    row = result.row_of(mismatch.position)
    return row >= len(comparison.gaps) or bool(comparison.beyond(noise.tolerance)[row])


def _count(results: Sequence[RequestResult], noise: Noise) -> Spikes:
    unseen = [
        mismatch
        for result in results
        for mismatch in result.mismatches
        if mismatch.may_be_spike
        and (
            result.comparison is None
            or result.row_of(mismatch.position or 0) == len(result.comparison.gaps)
        )
    ]
    positions = sum(len(r.response.tokens) for r in results if r.comparison is None)
    return count_spikes(_comparisons(results), noise, len(unseen), positions + len(unseen))


def _comparisons(results: Sequence[RequestResult]) -> list[LogprobComparison]:
    return [c for r in results for c in (r.comparison, r.prompt_comparison) if c is not None]


def _inside_blocks(
    results: Sequence[RequestResult], info: EngineInfo
) -> Iterator[LogprobComparison]:
    for result in results:
        comparison, answer = result.comparison, result.response.completion
        if comparison and comparison.is_raw and answer is not None and result.starts is None:
            offsets = offsets_of(result.response.request.prompt, answer, info)
            if len(inside := np.flatnonzero(offsets[: len(comparison.gaps)])):
                yield comparison.at(inside)
