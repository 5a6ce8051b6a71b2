"""The ways in which a sampler may be wrong, each as an alternative to the right distribution.

An alternative's gain on a token is its log-likelihood ratio. For a correct sampler the expected
value of exp(gain) is at most 1, whatever came before.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._model.scores import Array
from . import tail
from .draws import Draws
from .lookup import Proposal

EVENTS = (
    "the n-gram draft",
    "the token that last followed the same n-gram",
    "the likeliest token",
    "the least likely of the allowed tokens",
)
LOOKUP, LIKELIEST = 0, 2

LENIENCIES = np.array([1.04, 1.08, 1.15, 1.35, 2.0])
_STRICTNESSES = np.array([0.95, 0.85, 0.6, 0.1])
_ODDS = np.array([1.25, 2.5, 0.8])
_BLIND_ACCEPTANCES = np.array([0.01, 0.08, 0.5])
_PER_EVENT = len(LENIENCIES) + len(_STRICTNESSES) + len(_ODDS) + len(_BLIND_ACCEPTANCES)
_POWERS = np.array([0.5, 0.8, 0.93, 1.07, 1.25, 2.0])
_RESIDUAL_POWERS = np.array([0.5, 1.5, 4.0])
# The share of draws that take any listed token alike.
_GARBAGE = np.array([0.002, 0.02])
# How much of what penalties and bias add is missing.
_UNDONE = np.array([1.0, 0.3, -0.4])


class Alternative(NamedTuple):
    event: int | None
    symptom: str = ""


def _shape(power: float) -> str:
    return "too sharp" if power > 1 else "too flat"


ALTERNATIVES = (
    *(Alternative(event) for event in range(len(EVENTS)) for _ in range(_PER_EVENT)),
    *(Alternative(None, f"the distribution is {_shape(power)}") for power in _POWERS),
    *(
        Alternative(
            None, f"the distribution of tokens other than {EVENTS[event]} is {_shape(power)}"
        )
        for event in (LOOKUP, LIKELIEST)
        for power in _RESIDUAL_POWERS
    ),
    *(Alternative(None, "the least likely tokens are too frequent") for _ in _GARBAGE),
    *(
        Alternative(None, f"penalties and bias act too {'weakly' if share > 0 else 'strongly'}")
        for share in _UNDONE
    ),
    *(
        Alternative(None, "tokens from beyond the listed logprobs are too frequent")
        for _ in range(tail.ALTERNATIVES)
    ),
    *(
        Alternative(None, f"{event} is too frequent in some requests and too rare in others")
        for event in EVENTS
    ),
)


class Outcome(NamedTuple):
    gains: Array  # (positions, alternatives), without those that `close_request` adds
    chances: Array  # (positions, events); 0 where the position says nothing about the event
    hits: Array  # as `chances`


def lenient(chance: Array, factor: Array) -> Array:
    """Capped below 1, so that one rejection does not rule the alternative out."""
    other_chance: Array = np.minimum(chance * factor, 1 - (1 - chance) / 20)
    return other_chance


def settle(draws: Draws, first: Iterable[Proposal], latest: Iterable[Proposal]) -> Outcome:
    p = draws.probabilities
    columns = np.arange(p.shape[1])
    events = np.stack(
        [
            draws.ids == np.array([proposal.token for proposal in first])[:, None],
            draws.ids == np.array([proposal.token for proposal in latest])[:, None],
            np.broadcast_to(columns == 0, p.shape),
            columns == (columns * (p > 0)).max(axis=1, keepdims=True),
        ],
        axis=1,
    )
    drawn = columns == draws.drawn[:, None]
    informative = (p * drawn).sum(axis=1) > 0
    chances = (events * p[:, None, :]).sum(axis=2)
    hits = (events & drawn[:, None, :]).any(axis=2)
    open_question = informative[:, None] & (chances > 1e-9) & (chances < 1 - 1e-9)

    chance = np.where(open_question, chances, 0.5)[:, :, None]
    other_chance = np.concatenate(
        [
            lenient(chance, LENIENCIES),
            chance * _STRICTNESSES,
            chance * _ODDS / (1 + chance * (_ODDS - 1)),
            chance + (1 - chance) * _BLIND_ACCEPTANCES,
        ],
        axis=2,
    )
    ratios = np.where(hits[:, :, None], other_chance / chance, (1 - other_chance) / (1 - chance))
    event_gains = (
        _gain(ratios, 2 * np.abs(other_chance - chance), draws) * open_question[:, :, None]
    )

    shapes = [_reshaped(p, p > 0, _POWERS)]
    shapes += [_reshaped(p, ~events[:, e], _RESIDUAL_POWERS) for e in (LOOKUP, LIKELIEST)]
    uniform = (p > 0) / np.maximum((p > 0).sum(axis=1, keepdims=True), 1)
    shapes.append(p[:, None] + _GARBAGE[:, None] * (uniform - p)[:, None])
    undone = p[:, None] * np.exp(-_UNDONE[:, None] * draws.added[:, None])
    shapes.append(undone / np.maximum(undone.sum(axis=2, keepdims=True), 1e-300))
    others = np.concatenate(shapes, axis=1)
    ratios = (others * drawn[:, None, :]).sum(axis=2) / np.maximum((p * drawn).sum(axis=1), 1e-300)[
        :, None
    ]
    shape_gains = _gain(ratios, np.abs(others - p[:, None, :]).sum(axis=2), draws)

    tail_gains = tail.gains(draws.deep_chances, draws.deep, draws.surprise)
    tail_gains[draws.forbidden] = 0  # such a token is a finding of its own
    gains = np.hstack(
        [event_gains.reshape(len(p), -1), shape_gains * informative[:, None], tail_gains]
    )
    return Outcome(gains, chances * open_question, hits & open_question)


def close_request(gains: Array) -> Array:
    """Take the sums of `settle`'s gains over one request, and add those of the last alternatives.

    Each of those mixes one event's alternatives anew for every request. It shows requests that err
    in different directions, as when each repeats its own random draws.
    """
    by_event = gains[..., : len(EVENTS) * _PER_EVENT].reshape(*gains.shape[:-1], -1, _PER_EVENT)
    spread = np.logaddexp.reduce(by_event, axis=-1) - math.log(_PER_EVENT)
    return np.concatenate([gains, spread], axis=-1)


def _reshaped(p: Array, among: Array, powers: Array) -> Array:
    """Raise the probabilities `among` to each power, and keep their total."""
    part = (p * among)[:, None, :]
    raised = part ** powers[:, None]
    scale = part.sum(axis=2, keepdims=True) / np.maximum(raised.sum(axis=2, keepdims=True), 1e-300)
    return np.where(among[:, None, :], raised * scale, p[:, None, :])


def _gain(ratios: Array, distance: Array, draws: Draws) -> Array:
    """Less the most that an error in the probabilities could add."""
    gain: Array = np.log(np.maximum(ratios, 1e-30)) - np.log1p(draws.distortion * distance)
    return gain
