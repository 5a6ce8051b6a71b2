"""Whether the candidate's reported values, top lists and ranks are right."""

from collections.abc import Iterator

import numpy as np

from .._engine import Completion, Request, Tokens
from .._scores import IMPOSSIBLE, Array, Scores, entry_gaps, value_of
from .problems import Problem, Standard


def miscounted(answer: Completion) -> Problem | None:
    if answer.logprobs is None or len(answer.logprobs) == len(answer.tokens):
        return None
    return Problem(
        "wrong number of logprobs",
        None,
        f"{len(answer.tokens)} tokens came with {len(answer.logprobs)} positions of logprobs",
    )


def wrong_ranks(answer: Completion, standard: Standard) -> Iterator[Problem]:
    """A rank must fit the engine's own values, which takes no tolerance."""
    own = answer.logprobs
    if own is None:
        return
    least = 1 + (own.values > own.chosen[:, None]).sum(axis=1)
    not_below = own.values >= own.chosen[:, None]
    most = np.where(not_below[:, -1], np.inf, not_below.sum(axis=1))
    wrong = np.flatnonzero((own.ranks != 0) & ((own.ranks < least) | (own.ranks > most)))
    for position in wrong[:1].tolist():
        yield Problem(
            "wrong rank",
            position,
            f"{standard.name(answer.tokens[position])} has rank {own.ranks[position]}, but its "
            f"logprob puts it at {least[position]}",
        )


def wrong_values(
    request: Request,
    tokens: Tokens,
    own: Scores,
    reference: Scores,
    gaps: Array,
    standard: Standard,
) -> Iterator[Problem]:
    # A logit keeps the noise that all logits share, which a logprob cancels.
    tolerance = standard.tolerance * (1 if request.logprobs_mode == "raw_logprobs" else 2)
    for position in np.flatnonzero(gaps > tolerance)[:1].tolist():
        token = tokens[position]
        ours: float | None = float(reference.chosen[position])
        theirs: float | None = float(own.chosen[position])
        if abs(own.chosen[position] - reference.chosen[position]) <= tolerance:
            entries = np.concatenate([entry_gaps(own, reference), entry_gaps(reference, own)], 1)
            ids = np.concatenate([own.ids, reference.ids], axis=1)
            token = int(ids[position, entries[position].argmax()])
            ours, theirs = value_of(reference, position, token), value_of(own, position, token)
        yield Problem(
            f"wrong {request.logprobs_mode}",
            position,
            f"{standard.name(token)} is {_shown(theirs)} in the candidate and {_shown(ours)} in "
            f"the reference; the tolerance is {tolerance:.2g}",
        )


def as_raw(request: Request, own: Scores, reference: Scores) -> Scores:
    """Undo temperature and normalisation, so that a sampled request compares with raw logprobs."""
    scale = request.temperature if request.logprobs_mode.startswith("processed") else 1.0
    with np.errstate(invalid="ignore", over="ignore"):
        shift = reference.values[:, :1] - own.values[:, :1] * scale
        return Scores(
            own.ids, own.values * scale + shift, own.chosen * scale + shift[:, 0], own.ranks
        )


def _shown(value: float | None) -> str:
    if value is None or np.isnan(value):
        return "not listed"
    return "-inf" if value <= IMPOSSIBLE else f"{value:.6f}"
