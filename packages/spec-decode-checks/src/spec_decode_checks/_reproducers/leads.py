"""An error below the noise shows in the mean, over many positions, of the best token's lead."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._model.case import Case
from .._model.recording import Episode
from .._model.scores import value_of
from .._model.side import EngineInfo
from .._oracles.judgement import Judgement
from .._oracles.lookup import offsets_of

_MOST_POSITIONS = 500
_LEAST_Z = 6

# The emitted token, a rival or None, and by how much the reference puts the first ahead.
Lead = tuple[int, int | None, float]


class Leads(NamedTuple):
    case: Case
    rows: list[list[Lead]]
    error: float  # the candidate's mean


def leads_of(judgements: Sequence[Judgement], episode: Episode, info: EngineInfo) -> Leads | None:
    """Of one greedy batch: at all positions or at those after a draft, whichever is plainer."""
    own = [j for j in judgements if j.exchange.episode is episode]
    best: tuple[float, Leads] | None = None
    for only_after_a_draft in (False, True):
        rows, errors = [], []
        for judgement in own:
            found = _leads(judgement, info, only_after_a_draft)[: _MOST_POSITIONS // len(own)]
            rows.append([lead for lead, _ in found])
            errors += [error for (_, rival, _), error in found if rival is not None]
        if len(errors) > 1:
            mean = float(np.mean(errors))
            z = abs(mean) * math.sqrt(len(errors)) / max(float(np.std(errors)), 1e-9)
            if z > (best[0] if best else _LEAST_Z):
                best = z, Leads(Case(episode.scenario), rows, mean)
    return best and best[1]


def _leads(
    judgement: Judgement, info: EngineInfo, only_after_a_draft: bool
) -> list[tuple[Lead, float]]:
    exchange, comparison = judgement.exchange, judgement.comparison
    if comparison is None or exchange.completion is None:
        return []
    offsets = offsets_of(exchange.request.prompt, exchange.completion, info)
    own, right = comparison.own, comparison.reference
    found: list[tuple[Lead, float]] = []
    for position, token in enumerate(exchange.tokens[: len(comparison.gaps)]):
        # By both sides' values, or one side's noise would choose it and bias the mean.
        both = [
            (theirs + ours, rival, theirs, ours)
            for rival, theirs in zip(own.ids[position].tolist(), own.values[position], strict=True)
            if rival != token and (ours := value_of(right, position, rival)) is not None
        ]
        if not both or (only_after_a_draft and not offsets[position]):
            found.append(((token, None, 0), 0))
            continue
        _, rival, theirs, ours = sorted(both)[len(both) // 2]
        lead = round(float(right.chosen[position] - ours), 3)
        found.append(((token, rival, lead), float(own.chosen[position] - theirs) - lead))
    return found
