"""Two reports on the same tokens, side by side."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._model.recording import ReferenceAnswer
from .._model.requests import Completion, Request
from .._model.scores import Array, Scores, at, best, common_prefix, first, gaps, without_padding

_CONTEXT_PRIMES = np.array([1, 1_000_003, 1_000_003**2], np.int64)


class LogprobComparison(NamedTuple):
    own: Scores
    reference: Scores
    gaps: Array
    # A logit keeps the noise that all logits share, which a logprob cancels.
    allowance: int = 1

    @property
    def is_raw(self) -> bool:
        return self.allowance == 1

    @property
    def contexts(self) -> Array:
        """Equal where the three best tokens are.

        Rounding repeats itself with its context, so such positions count as one observation.
        """
        leaders = self.reference.ids[:, : len(_CONTEXT_PRIMES)].astype(np.int64)
        keys: Array = leaders @ _CONTEXT_PRIMES[: leaders.shape[1]]
        return keys

    def at(self, positions: Array) -> "LogprobComparison":
        own, reference = at(self.own, positions), at(self.reference, positions)
        return LogprobComparison(own, reference, self.gaps[positions], self.allowance)

    def beyond(self, tolerance: float) -> Array:
        found: Array = self.gaps > tolerance * self.allowance
        return found


def side_by_side(own: Scores, reference: Scores, allowance: int = 1) -> LogprobComparison:
    return LogprobComparison(own, reference, gaps(own, reference), allowance)


def compare(
    request: Request, answer: Completion, reference: ReferenceAnswer
) -> LogprobComparison | None:
    """Over all positions that the reference read, or up to where its own text went another way."""
    own = own_scores(answer)
    if own is None:
        return None
    is_raw = request.logprobs_mode == "raw_logprobs"
    allowance = 1 if is_raw else 2
    if reference.rerun is not None and reference.scores is None:
        rerun = reference.rerun.finished.completion
        shared, of_reference = common_prefix(answer.tokens, rerun.tokens), own_scores(rerun)
        if not shared or of_reference is None:
            return None
        own = best(own, of_reference.ids.shape[1])
        return side_by_side(first(own, shared), first(of_reference, shared), allowance)
    if (of_reference := reference.scores) is None:
        return None
    return side_by_side(
        own if is_raw else _as_raw(request, own, of_reference), of_reference, allowance
    )


def compare_prompts(own: Scores | None, reference: Scores | None) -> LogprobComparison | None:
    own = without_padding(own)
    if own is None or reference is None or len(own) != len(reference):
        return None
    return side_by_side(own, reference)


def own_scores(answer: Completion) -> Scores | None:
    """The answer's logprobs, if each token has some."""
    whole = answer.logprobs is not None and len(answer.logprobs) == len(answer.tokens) > 0
    return without_padding(answer.logprobs) if whole else None


def all_gaps(comparisons: Iterable[LogprobComparison]) -> Array:
    return np.concatenate([np.zeros(0, np.float32), *(c.gaps for c in comparisons)])


def _as_raw(request: Request, own: Scores, reference: Scores) -> Scores:
    """Undo temperature and normalisation, so that a sampled request compares with raw logprobs."""
    scale = request.temperature if request.logprobs_mode.startswith("processed") else 1.0
    with np.errstate(invalid="ignore", over="ignore"):
        shift = reference.values[:, :1] - own.values[:, :1] * scale
        return Scores(
            own.ids, own.values * scale + shift, own.chosen * scale + shift[:, 0], own.ranks
        )
