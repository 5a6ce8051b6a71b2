"""What penalties, bias and allowed tokens make of raw logprobs, before a token is drawn."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .._model.requests import MODELLED, Request, Tokens, fields_set
from .._model.scores import IMPOSSIBLE, ROUNDING, Array, Scores

PADDING = -3
_OUT_OF_REACH = 60.0


class Processed(NamedTuple):
    scores: Scores  # unnormalised; the last column is padding, and bounds all that is not listed
    added: Array  # as the values: what the parameters added to each


def modelled_in(request: Request) -> set[str]:
    return fields_set(request) & MODELLED


def added(request: Request, count: int, token: int) -> float:
    """To a token that the output holds `count` times."""
    penalty = request.presence_penalty * (count > 0) + request.frequency_penalty * count
    return (request.logit_bias or {}).get(token, 0.0) - penalty


def process(request: Request, tokens: Tokens, scores: Scores) -> Processed:
    allowed, counts = set(request.allowed_token_ids or ()), Counter[int]()

    def change(token: int) -> float:
        is_banned = allowed and token not in allowed
        return IMPOSSIBLE if is_banned else added(request, counts[token], token)

    changes, unlisted, emitted = [], [], []
    # Whether a token that ties with the last is listed may depend on the draw itself.
    surely_listed = np.where(scores.values > scores.values[:, -1:] + ROUNDING, scores.ids, PADDING)
    for token, row in zip(tokens, surely_listed.tolist(), strict=True):
        changes.append([IMPOSSIBLE if listed == PADDING else change(listed) for listed in row])
        special = (allowed or {*counts, *(request.logit_bias or ())}) - set(row)
        unlisted.append(max([-_OUT_OF_REACH if allowed else 0.0, *map(change, special)]))
        emitted.append(change(token))
        counts[token] += 1
    floor = scores.values[:, -1:] + np.array(unlisted)[:, None]
    values = np.column_stack([scores.values + np.array(changes), floor])
    ids = np.where(values > floor, np.pad(scores.ids, ((0, 0), (0, 1))), PADDING)
    values = np.maximum(values, floor)
    order, best = np.argsort(-values, axis=1, kind="stable"), values.max(axis=1)
    ids, values, ordered = (
        np.take_along_axis(array, order, 1)
        for array in (ids, values - best[:, None], np.pad(changes, ((0, 0), (0, 1))))
    )
    return Processed(Scores(ids, values, scores.chosen + emitted - best, scores.ranks), ordered)
