"""Judge every greedy token, also after a divergence, by the reference's view of the same prefix."""

import math
from collections.abc import Iterator

import numpy as np

from .._model.kinds import Kind
from .._model.requests import Completion
from .._model.scores import ROUNDING, Scores
from .gaps import own_scores
from .mismatches import Flip, Mismatch, Remark, Tolerances, Undecided


def wrong_margins(
    answer: Completion, reference: Scores, tolerances: Tolerances
) -> dict[int, float]:
    """By position, for all that noise cannot explain."""
    return {
        position: margin
        for position, margin, passed_over in _differences(answer, reference)
        if margin > tolerances.flip_margin or passed_over
    }


def judge_tokens(answer: Completion, reference: Scores, tolerances: Tolerances) -> Iterator[Remark]:
    is_listed, own = ~np.isnan(reference.chosen), own_scores(answer)
    for position, margin, passed_over in _differences(answer, reference):
        if margin > tolerances.flip_margin or passed_over:
            may_be_spike = not passed_over and margin <= tolerances.noise.ceiling
            yield Mismatch(
                Kind.WRONG_TOKEN,
                position,
                f"the candidate chose {tolerances.name(answer.tokens[position])}, but the "
                f"reference puts {tolerances.name(int(reference.ids[position, 0]))} "
                f"{margin:.3g} ahead",
                may_be_spike,
                margin=math.inf if passed_over else margin,
            )
            if not may_be_spike:
                return
        elif tolerances.noise.is_known and (is_listed[position] or own is not None):
            yield Flip(margin)
        else:
            yield Undecided(position)


def _differences(answer: Completion, reference: Scores) -> Iterator[tuple[int, float, bool]]:
    """Position and margin of each, and whether the candidate passed over its own best."""
    chosen = np.where(np.isnan(reference.chosen), reference.values[:, -1], reference.chosen)
    own = own_scores(answer)
    for position in np.flatnonzero(reference.ids[:, 0] != answer.tokens).tolist():
        # Noise changes which token is best. It never makes an engine pass over its own best.
        passed_over = own is not None and own.values[position, 0] - own.chosen[position] > ROUNDING
        yield position, float(reference.values[position, 0] - chosen[position]), bool(passed_over)
