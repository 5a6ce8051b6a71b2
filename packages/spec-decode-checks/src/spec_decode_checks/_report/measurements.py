"""The figures of a report."""

import math
from collections import Counter

import numpy as np
from msgspec import UNSET

from .._findings.comparison import Comparison
from .._model.report import Acceptance, Coverage, NoiseFloor, Sampling
from .._model.scores import Array
from .._model.side import EngineInfo
from .._oracles.e_value import ALARM
from .._oracles.gaps import all_gaps
from .._oracles.run_result import RunResult

_CURVE_POINTS = 200
_SMALLEST_DECADE = -4


def coverage(compared: Comparison) -> Coverage:
    run, identity, rates = compared.run, compared.identity, compared.rates
    with_drafts = not compared.doubt
    judged = (result.response.completion for result in run.results if result.is_judged)
    answers = [answer for answer in judged if answer is not None]
    steps = [step for answer in answers for step in answer.drafts if step[0] and with_drafts]
    tokens = sum(len(answer.tokens) for answer in answers)
    accepted = sum(accepted for _, accepted in steps)
    stepwise = (answer for answer in answers if not identity.capabilities.sums_up(answer))
    single = [step for answer in stepwise for step in answer.drafts if step[0] and with_drafts]
    rejected = sum(accepted < drafted for drafted, accepted in single)
    # Engines also count what an ending then cut off, and the last of a block is its bonus.
    accepted = min(accepted, tokens)
    rejected = min(rejected, tokens - accepted)
    return Coverage(
        tokens=tokens,
        accepted=accepted,
        rejected=rejected,
        bonus=min(sum(step[0] == step[1] for step in single), tokens - accepted - rejected),
        smallest_logprob_error=run.noise.tolerance,
        smallest_leniency=_smallest_leniency(run, identity.info, rates) if steps else None,
        smallest_scale_error=run.smallest_scale_error if run.noise.is_coarse else None,
        failed_requests=_failed_requests(compared) or UNSET,
    )


def _failed_requests(compared: Comparison) -> dict[str, tuple[int, int]]:
    """A failure without an answer, such as a crash, counts as one."""
    others = Counter(failure.check for failure in compared.failures if not failure.result)
    asked = [(r.response.check, bool(r.mismatches)) for r in compared.run.results]
    failed = others + Counter(check for check, has_failed in asked if has_failed)
    total = others + Counter(check for check, _ in asked)
    return {check: (count, total[check]) for check, count in failed.most_common()}


def noise_floor(run: RunResult) -> NoiseFloor:
    noise, both = run.noise, ((r.comparison, r.prompt_comparison) for r in run.results)
    compared = [c._replace(gaps=c.gaps / c.allowance) for pair in both for c in pair if c]
    return NoiseFloor(
        tolerance=noise.tolerance,
        largest_gaps={kind: float(all_gaps(pairs).max()) for kind, pairs in noise.by_kind.items()},
        reference_decades=_decades(all_gaps(noise.comparisons), noise.tolerance),
        candidate_decades=_decades(all_gaps(compared), noise.tolerance),
    )


def sampling(run: RunResult) -> Sampling:
    curves = {
        "with logprobs": run.sampled.reported.history,
        "without logprobs": run.sampled.unreported.history,
    }
    return Sampling(
        alarm=math.log10(ALARM),
        evidence={
            name: [*curve[: -1 : max(len(curve) // _CURVE_POINTS, 1)], curve[-1]]
            for name, curve in curves.items()
            if curve
        },
    )


def _decades(gaps: Array, tolerance: float) -> dict[int, int]:
    """Counted from the tolerance, so that no decade holds both noise and faults."""
    relative = gaps.astype(float) / max(tolerance, 1e-9)
    decades = np.ceil(np.log10(np.maximum(relative, 0.9 * 10.0**_SMALLEST_DECADE)))
    values, counts = np.unique(decades.astype(int), return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _smallest_leniency(
    run: RunResult, info: EngineInfo, rates: dict[str, Acceptance]
) -> float | None:
    # Against a noisy reference, tokens without logprobs show far less than their number suggests.
    weighed = (
        run.sampled.reported
        if run.sampled.reported.tokens or run.noise.tolerance > 1e-3
        else run.sampled.unreported
    )
    smallest = weighed.smallest_leniency()
    if smallest is None or info.lookup_range:
        return smallest
    # Other drafts are unknown. The effect shows only where the draft was the likeliest token.
    first = rates["greedy"].by_position[:1] if "greedy" in rates else []
    agreement = first[0].value if first else 0
    return smallest / agreement if agreement else None
