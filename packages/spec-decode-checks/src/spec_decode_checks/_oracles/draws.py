"""The distribution that each sampled token should have been drawn from.

Only the best 20 logprobs are known, and each only to within some error. A position is therefore
reduced to the tokens that are surely allowed there. Given that a draw fell among them, their
tempered probabilities are exact. For a draw that fell elsewhere there is a bound on how often
that may happen, and it may surely be forbidden.
"""

from typing import NamedTuple

import numpy as np

from .._model.requests import Request, Tokens, constraints_of
from .._model.scores import IMPOSSIBLE, ROUNDING, Array, Scores
from .logits_processing import PADDING, modelled_in, process
from .tail import DEPTHS, LARGEST_VOCABULARY, weight_below

# Engines add up top-p in float32, each in its own order.
_TOP_P_ROUNDING = 1e-4
# A smaller remainder is mostly the rounding of the logprobs that it is computed from.
_LEAST_TAIL = 1e-3
# Tempered nats below the best token. All of a vocabulary that far down is never drawn.
_NEVER_DRAWN = 40


class Draws(NamedTuple):
    ids: Array  # (positions, top + 1); the last column stands for all unlisted tokens
    probabilities: Array  # as `ids`; each row sums to 1, or is 0
    drawn: Array  # (positions,), the emitted token's column; -1 if it says nothing
    forbidden: Array  # (positions,), the request surely excludes the emitted token
    distortion: float  # bound on the relative error of each probability
    deep: Array  # (positions, depths), the emitted token lies that far below the list
    deep_chances: Array  # as `deep`: how likely that is at most
    surprise: Array  # (positions,), at least how much likelier any token alike would make it
    added: Array  # as `ids`: what penalties and bias add to each tempered logit


def draws_of(
    request: Request, tokens: Tokens, scores: Scores, error: float, vocabulary: int | None = None
) -> Draws:
    """`error` bounds the difference between `scores` and the logprobs that the engine used."""
    if is_final := bool(constraints_of(request)):
        # Its logprobs are processed ones, and so say all there is.
        request = Request(prompt=request.prompt, max_tokens=request.max_tokens, temperature=1.0)
    is_processed = bool(modelled_in(request) - {"min_p"})
    scores, added = process(request, tokens, scores) if is_processed else (scores, 0 * scores.ids)
    values = np.nan_to_num(scores.values.astype(np.float64), nan=-1e4, posinf=0)
    slack = 2 * error + ROUNDING
    ratio = np.exp(min(slack / request.temperature, 50))
    weights = np.exp((values - values[:, :1]) / request.temperature)
    # Whether a token that ties with the last is listed may depend on the draw itself.
    sure = values > values[:, -1:] + ROUNDING
    # An emitted token without a value is at most as likely as the last that is listed.
    emitted = np.where(np.isnan(scores.chosen), values[:, -1], scores.chosen)[:, None]
    beats_emitted = (values > emitted + slack) & (scores.ids != PADDING)
    below = weight_below(
        values, DEPTHS, request.temperature, vocabulary or LARGEST_VOCABULARY, not is_processed
    )
    behind = (values[:, 0] - emitted[:, 0] - slack) / request.temperature * beats_emitted[:, 0]
    forbidden = is_processed & (behind > _NEVER_DRAWN)
    forbidden |= is_final & (scores.chosen <= IMPOSSIBLE)
    tail = np.zeros(len(tokens))

    if request.min_p:
        sure &= weights > request.min_p * ratio
        forbidden |= behind > -np.log(request.min_p)
    if request.top_k or request.top_p < 1:
        may_beat = values[:, None, :] >= values[:, :, None] - slack
        sure &= ~may_beat[:, :, -1]
        # Engines differ in whether min_p comes before top-p, so it lowers only the least total.
        counted = sure if request.min_p else scores.ids != PADDING
        possible = np.ones_like(sure)
        if request.top_k:
            counted = sure = sure & (may_beat.sum(axis=2) <= request.top_k)
            possible = (values[:, None, :] > values[:, :, None] + slack).sum(axis=2) < request.top_k
            forbidden |= beats_emitted.sum(axis=1) >= request.top_k
        if request.top_p < 1:
            least = np.maximum((weights * counted).sum(axis=1), 1e-300)
            most = (weights * possible).sum(axis=1) + below[:, 0] * possible[:, -1]
            if not (request.top_k or modelled_in(request)) and request.temperature == 1:
                least = most = np.exp(-np.maximum(values[:, 0], -50))
            ahead = np.einsum("nij,nj->ni", may_beat, weights * possible) - weights
            sure = sure & (ahead * ratio < (request.top_p - _TOP_P_ROUNDING) * least[:, None])
            surely_ahead = (weights * counted * beats_emitted).sum(axis=1)
            forbidden |= surely_ahead / most / ratio > request.top_p + _TOP_P_ROUNDING
    elif request.temperature == 1 and not modelled_in(request):
        rest = 1 - (np.exp(np.minimum(values, 0)) * sure).sum(axis=1)
        tail = np.where(rest > _LEAST_TAIL, rest * np.exp(-np.maximum(values[:, 0], -50)), 0)

    masses = np.column_stack([weights * sure, tail])
    probabilities = masses / np.maximum(masses.sum(axis=1, keepdims=True), 1e-300)
    ids = np.column_stack([np.where(sure, scores.ids, -2), np.full(len(tokens), -2)])
    listed = ids == np.array(tokens)[:, None]
    drawn = np.where(
        listed.any(axis=1), listed.argmax(axis=1), np.where(tail > 0, sure.shape[1], -1)
    )
    # Truncation only takes tokens away from the tail, and always leaves the best.
    above = np.maximum((weights * sure).sum(axis=1), values[:, 0] > values[:, -1] + slack)
    deep_chances = below / np.maximum(below + above[:, None], 1e-300) * ratio
    deep = emitted <= values[:, -1:] + ROUNDING - DEPTHS
    lag = np.minimum((values[:, 0] - emitted[:, 0]) / request.temperature, 50)
    # Any range of ids that is fixed before the draw will do for the vocabulary.
    span = vocabulary or np.maximum.accumulate(ids.max(axis=1)).clip(max(request.prompt)) + 1
    surprise = above * np.exp(lag) / ratio * (np.array(tokens) < span) / span
    added = np.pad(np.clip(added / request.temperature, -20, 20), ((0, 0), (0, 1)))
    return Draws(
        ids, probabilities, drawn, forbidden, float(ratio - 1), deep, deep_chances, surprise, added
    )
