"""An error below the noise shows in the mean, over many positions, of the best token's lead."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._model.case import Case
from .._model.recording import ScenarioRun
from .._model.scores import value_of
from .._model.side import EngineInfo
from .._oracles.lookup import offsets_of
from .._oracles.request_result import RequestResult

_MOST_POSITIONS = 500
_LEAST_Z = 6

# The emitted token, an alternative or None, and by how much the reference puts the first ahead.
Lead = tuple[int, int | None, float]


class Leads(NamedTuple):
    case: Case
    rows: list[list[Lead]]
    error: float  # the candidate's mean


def leads_of(
    results: Sequence[RequestResult], scenario_run: ScenarioRun, info: EngineInfo
) -> Leads | None:
    """Of one greedy batch: at all positions or at those after a draft, whichever is plainer."""
    own = [r for r in results if r.response.scenario_run is scenario_run]
    best: tuple[float, Leads] | None = None
    for only_after_a_draft in (False, True):
        rows, errors = [], []
        for result in own:
            found = _leads(result, info, only_after_a_draft)[: _MOST_POSITIONS // len(own)]
            rows.append([lead for lead, _ in found])
            errors += [error for (_, alternative, _), error in found if alternative is not None]
        if len(errors) > 1:
            mean = float(np.mean(errors))
            z = abs(mean) * math.sqrt(len(errors)) / max(float(np.std(errors)), 1e-9)
            if z > (best[0] if best else _LEAST_Z):
                best = z, Leads(Case(scenario_run.scenario), rows, mean)
    return best and best[1]


def _leads(
    result: RequestResult, info: EngineInfo, only_after_a_draft: bool
) -> list[tuple[Lead, float]]:
    response, comparison = result.response, result.comparison
    if comparison is None or response.completion is None:
        return []
    offsets = offsets_of(response.request.prompt, response.completion, info)
    own, right = comparison.own, comparison.reference
    found: list[tuple[Lead, float]] = []
    for position, token in enumerate(response.tokens[: len(comparison.gaps)]):
        # By both sides' values, or one side's noise would choose it and bias the mean.
        both = [
            (candidate + reference, alternative, candidate, reference)
            for alternative, candidate in zip(
                own.ids[position].tolist(), own.values[position], strict=True
            )
            if alternative != token
            and (reference := value_of(right, position, alternative)) is not None
        ]
        if not both or (only_after_a_draft and not offsets[position]):
            found.append(((token, None, 0), 0))
            continue
        _, alternative, candidate, reference = sorted(both)[len(both) // 2]
        lead = round(float(right.chosen[position] - reference), 3)
        found.append(((token, alternative, lead), float(own.chosen[position] - candidate) - lead))
    return found
