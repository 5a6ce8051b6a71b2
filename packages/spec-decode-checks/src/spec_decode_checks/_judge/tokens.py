"""Whether the candidate's greedy tokens are the reference's, up to noise."""

import math
from collections.abc import Iterator

import numpy as np

from .._engine import Completion, Request, Tokens
from .._scores import ROUNDING, Scores, common_prefix, value_of
from .problems import Flip, Problem, Standard


def against_scores(
    answer: Completion, reference: Scores, standard: Standard
) -> Iterator[Problem | Flip]:
    """Judge every token, also after a divergence, by the reference's view of the same prefix."""
    margins = reference.values[:, 0] - reference.chosen
    own = answer.logprobs
    for position in np.flatnonzero(reference.ids[:, 0] != answer.tokens).tolist():
        margin = float(margins[position])
        # Noise changes which token is best. It never makes an engine pass over its own best.
        passed_over = own is not None and own.values[position, 0] - own.chosen[position] > ROUNDING
        if margin > standard.flip_margin or passed_over:
            yield Problem(
                "wrong token",
                position,
                f"the candidate chose {standard.name(answer.tokens[position])}, but the reference "
                f"puts {standard.name(int(reference.ids[position, 0]))} {margin:.3g} ahead",
            )
            return
        yield Flip(margin)


def against_rerun(
    request: Request, answer: Completion, rerun: Completion, nudge: float | None, standard: Standard
) -> Iterator[Problem | Flip]:
    """Judge up to the first difference, by what the reference made of the same parameters."""
    position = common_prefix(answer.tokens, rerun.tokens)
    if position < min(len(answer.tokens), len(rerun.tokens)):
        margin = _margin(request, answer, rerun, position, nudge)
        if margin <= standard.flip_margin:
            yield Flip(margin)
        else:
            yield Problem(
                "wrong token",
                position,
                f"the candidate chose {standard.name(answer.tokens[position])} and the reference "
                f"{standard.name(rerun.tokens[position])}, which noise cannot explain",
            )
    elif len(answer.tokens) != len(rerun.tokens) or answer.finish_reason != rerun.finish_reason:
        yield Problem(
            "wrong ending",
            min(position, len(answer.tokens) - 1),
            f"the candidate ended after {len(answer.tokens)} tokens ({answer.finish_reason}) and "
            f"the reference after {len(rerun.tokens)} ({rerun.finish_reason})",
        )
    elif answer.text != rerun.text:
        yield Problem(
            "wrong text",
            position - 1,
            f"the same tokens gave {answer.text!r} in the candidate and {rerun.text!r} in the "
            "reference",
        )


def _margin(
    request: Request, answer: Completion, rerun: Completion, position: int, nudge: float | None
) -> float:
    """The noise that it would take to flip the choice; infinite if none could."""
    if nudge is not None:
        return nudge / 2  # the rung below did not flip it
    if rerun.logprobs is None:
        return math.inf
    theirs, ours = answer.tokens[position], rerun.tokens[position]
    earlier = rerun.tokens[:position]
    shift = _added(request, earlier, ours) - _added(request, earlier, theirs)
    best = float(rerun.logprobs.chosen[position])
    own = answer.logprobs
    if own is not None:
        passed_over = value_of(own, position, ours)
        if passed_over is not None and passed_over + shift - own.chosen[position] > ROUNDING:
            return math.inf
    rival = value_of(rerun.logprobs, position, theirs)
    if rival is not None:
        margin = best + shift - rival
        # If the reference rates the candidate's token higher, a parameter forbids it.
        return max(margin, 0) if margin >= -ROUNDING else math.inf
    if own is not None:
        return abs(best + shift - float(own.chosen[position]))
    return max(best + shift - float(rerun.logprobs.values[position, -1]), 0)


def _added(request: Request, earlier: Tokens, token: int) -> float:
    """What the request's parameters add to a token's reported value."""
    if request.logprobs_mode.startswith("processed"):
        return 0.0
    count = earlier.count(token)
    penalty = request.presence_penalty * (count > 0) + request.frequency_penalty * count
    return (request.logit_bias or {}).get(token, 0.0) - penalty
