"""Errors that stay below the tolerance, and show in the distribution of gaps.

Rounding has no direction, so it averages out over many contexts where a systematic error does not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._model.scores import IMPOSSIBLE, Array, best
from .gaps import LogprobComparison
from .mismatches import Tolerances
from .noise import FLOAT32_FLOOR, Noise

_FEWEST_CONTEXTS = 30
# Standard deviations: 6e-7 for each of the few tests of a run, and 8e-11 for each token's own.
_Z, _Z_FOR_ONE_TOKEN = 5.0, 6.5
_Z_FOR_90_PERCENT_POWER = 1.28
# A constant that two kernels round to bfloat16 differently scales the logits by up to 0.4%.
_LEAST_SCALE_ERROR = 0.005
_LEAST_SHIFT = 0.01
# What that scale does to a token that is 6 nats from the others.
_LEAST_LEAD = 0.03
# The mean gap may be this many times the reference's, and the widest tenth twice as wide.
_WIDER, _WIDEST = 1.75, 0.1
_MOST_TOKEN_POSITIONS = 50_000


class Trend(NamedTuple):
    """A mean over contexts, and how far from 0 it may be."""

    mean: float
    allowed: float
    standard_error: float


@dataclass(frozen=True)
class _Sample:
    """One entry for each position, NaN where it does not show."""

    contexts: Array
    gaps: Array
    scale: Array  # how much steeper the first side's logprobs are
    shift: Array  # how much more probability it gives to the listed tokens
    lead: Array  # how much further its likeliest token is ahead
    ids: Array  # (positions, top)
    residuals: Array  # as `ids`: each token's difference, less that which all share

    def usual_gaps(self, tolerance: float) -> tuple[Array, Array]:
        """With their contexts. Spikes are left out: each looks like a context of its own."""
        usual = self.gaps <= tolerance
        return self.gaps[usual], self.contexts[usual]


class SystematicErrors:
    def __init__(self, comparisons: Sequence[LogprobComparison], tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        noise = self._noise = tolerances.noise
        # A verification differs from the reference both in its kernels and in its batch.
        own = max(noise.by_kind.values(), key=_mean_gap, default=[])
        usable = bool(own and comparisons) and not noise.is_given
        self._samples = (_sample(comparisons, noise), _sample(own, noise)) if usable else None

    def symptoms(self) -> Iterator[str]:
        """One error can leave a trace in several trends, so the plainest comes first."""
        if self._samples is None:
            return
        candidate, reference = self._samples
        usual = float(np.median(reference.gaps))
        trends = sorted(self._trends(candidate, reference, usual), reverse=True)
        yield from (symptom for excess, symptom in trends if excess > 1)
        yield from self._favoured_token(
            candidate, max(_LEAST_LEAD, usual / 2, self._noise.grid / 2)
        )
        yield from self._wider_gaps(candidate, reference)

    def _trends(
        self, candidate: _Sample, reference: _Sample, usual: float
    ) -> Iterator[tuple[float, str]]:
        if trend := self._scale():
            yield (
                abs(trend.mean) / trend.allowed,
                f"the candidate's logits are scaled by {trend.mean:+.2%} on average, and noise "
                f"explains {trend.allowed:.2%}",
            )
        for name, values, own, floor in (
            ("the candidate's logprobs are", candidate.shift, reference.shift, _LEAST_SHIFT),
            ("the likeliest token's lead is", candidate.lead, reference.lead, _LEAST_LEAD),
        ):
            # Where one side is the noisier, choosing tokens by their noisy values leaves a trace.
            trend = _trend(
                values, candidate.contexts, max(floor, usual**2), own, reference.contexts
            )
            if trend:
                yield (
                    abs(trend.mean) / trend.allowed,
                    f"{name} off by {trend.mean:+.2g} on average, and noise explains "
                    f"{trend.allowed:.2g}",
                )

    def smallest_scale_error(self) -> float | None:
        """The least error in the scale of all logits that would show 9 times in 10."""
        trend = self._scale()
        return trend and trend.allowed + _Z_FOR_90_PERCENT_POWER * trend.standard_error

    def _scale(self) -> Trend | None:
        if self._samples is None:
            return None
        candidate, reference = self._samples
        floor = max(_LEAST_SCALE_ERROR, float(np.median(reference.gaps)) ** 2 / 10)
        return _trend(
            candidate.scale, candidate.contexts, floor, reference.scale, reference.contexts
        )

    def _favoured_token(self, sample: _Sample, floor: float) -> Iterator[str]:
        rows = slice(None, None, len(sample.ids) // _MOST_TOKEN_POSITIONS + 1)
        shown = ~np.isnan(sample.residuals[rows])
        contexts = np.unique(sample.contexts[rows], return_inverse=True)[1]
        keys = sample.ids[rows].astype(np.int64) * len(contexts) + contexts[:, None]
        pairs, pair_index = np.unique(keys[shown], return_inverse=True)
        tokens, index = np.unique(pairs // len(contexts), return_inverse=True)
        counts, means, errors = _means(_means(sample.residuals[rows][shown], pair_index)[1], index)
        allowed = np.maximum(floor, _student(_Z_FOR_ONE_TOKEN, counts) * errors)
        excess = np.where(counts >= _FEWEST_CONTEXTS, np.abs(means) / allowed, 0)
        if excess.max(initial=0) > 1:
            worst = int(excess.argmax())
            yield (
                f"{self._tolerances.name(int(tokens[worst]))} is off by {means[worst]:+.2g} on "
                f"average, and noise explains {allowed[worst]:.2g}"
            )

    def _wider_gaps(self, candidate: _Sample, reference: _Sample) -> Iterator[str]:
        """An error without a direction, at most positions or at a good share of them."""
        noise = self._noise
        usual = [sample.usual_gaps(noise.tolerance) for sample in (reference, candidate)]
        own, mean = (_mean_over_contexts(*pair) for pair in usual)
        if own is None or mean is None:
            return
        allowed = max(_WIDER * own.mean, 2 * noise.grid, FLOAT32_FLOOR)
        allowed += np.hypot(mean.allowed, _WIDER * own.allowed)
        if mean.mean > allowed:
            yield f"the mean gap is {mean.mean:.2g}, and noise explains {allowed:.2g}"
        own_gaps, gaps = (some[np.unique(keys, return_index=True)[1]] for some, keys in usual)
        limit = max(2 * np.quantile(own_gaps, 1 - _WIDEST), 3 * noise.grid, FLOAT32_FLOOR)
        spread = np.sqrt(_WIDEST * (1 - _WIDEST) * (1 / len(gaps) + 1 / len(own_gaps)))
        if (share := float((gaps > limit).mean())) > _WIDEST + _Z * spread:
            yield f"{share:.0%} of the gaps are over {limit:.2g}, and noise explains {_WIDEST:.0%}"


def _mean_gap(comparisons: Sequence[LogprobComparison]) -> float:
    return float(np.concatenate([comparison.gaps for comparison in comparisons]).mean())


def _sample(comparisons: Sequence[LogprobComparison], noise: Noise) -> _Sample:
    width = max(comparison.reference.ids.shape[1] for comparison in comparisons)
    columns = zip(*(_describe(c, noise.tolerance, width) for c in comparisons), strict=True)
    return _Sample(*map(np.concatenate, columns))


def _describe(comparison: LogprobComparison, tolerance: float, width: int) -> tuple[Array, ...]:
    """Each measure changes its sign, and no more, when the two sides change places."""
    top = min(comparison.own.ids.shape[1], comparison.reference.ids.shape[1])
    own, reference = best(comparison.own, top), best(comparison.reference, top)
    same = reference.ids[:, :, None] == own.ids[:, None, :]
    of_reference = reference.values
    of_candidate = np.take_along_axis(own.values, same.argmax(axis=2), 1)
    both = same.any(axis=2) & (np.minimum(of_reference, of_candidate) > IMPOSSIBLE)
    both &= ~comparison.beyond(tolerance)[:, None]
    count = both.sum(axis=1, keepdims=True)

    def centred(values: Array) -> Array:
        kept = np.where(both, values, 0)
        return np.where(both, kept - kept.sum(axis=1, keepdims=True) / count, 0)

    with np.errstate(all="ignore"):
        level = centred((of_reference + of_candidate) / 2)
        residuals = centred(of_candidate - of_reference)
        spread = (level**2).sum(axis=1)
        # A flat distribution says little about its scale.
        scale = np.where(spread > count[:, 0] / 2, (level * residuals).sum(axis=1) / spread, np.nan)
        shift = np.log(
            (np.exp(of_candidate) * both).sum(axis=1) / (np.exp(of_reference) * both).sum(axis=1)
        )
        likeliest = np.where(both, level, -np.inf).argmax(axis=1)[:, None]
        residuals = np.where(both & (count > 1), residuals, np.nan).astype(np.float32)
        lead = np.take_along_axis(residuals, likeliest, 1)[:, 0]
    padding = ((0, 0), (0, width - top))
    return (
        comparison.contexts,
        comparison.gaps,
        scale,
        shift,
        lead,
        np.pad(reference.ids, padding),
        np.pad(residuals, padding, constant_values=np.nan),
    )


def _trend(
    values: Array, contexts: Array, floor: float, own: Array, own_contexts: Array
) -> Trend | None:
    """Allow twice what the reference surely shows against itself."""
    if (candidate := _mean_over_contexts(values, contexts)) is None:
        return None
    if (reference := _mean_over_contexts(own, own_contexts)) is not None:
        floor = max(floor, 2 * (abs(reference.mean) - 2 * reference.standard_error))
    return candidate._replace(allowed=max(candidate.allowed, floor))


def _mean_over_contexts(values: Array, contexts: Array) -> Trend | None:
    shown = np.isfinite(values)
    means = _means(values[shown], np.unique(contexts[shown], return_inverse=True)[1])[1]
    if len(means) < _FEWEST_CONTEXTS:
        return None
    error = float(means.std(ddof=1) / np.sqrt(len(means)))
    return Trend(float(means.mean()), float(_student(_Z, np.array(len(means)))) * error, error)


def _means(values: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Each group's size, mean and standard error."""
    counts = np.bincount(groups)
    means = np.bincount(groups, values) / counts
    squares = np.bincount(groups, (values - means[groups]) ** 2)
    return counts, means, np.sqrt(squares / np.maximum(counts - 1, 1) / counts)


def _student(z: float, counts: Array) -> Array:
    """Student's t with the tail that `z` has in a normal distribution, a little too large."""
    freedom = np.maximum(counts - 1, _FEWEST_CONTEXTS - 1)
    t: Array = np.sqrt(freedom * np.expm1(z**2 / (freedom - 1)))
    return t
