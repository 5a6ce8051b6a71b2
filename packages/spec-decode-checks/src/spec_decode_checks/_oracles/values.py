"""Whether the candidate's logprobs are the reference's, position by position."""

from collections.abc import Iterator

import numpy as np

from .._model.kinds import WRONG_VALUES
from .._model.requests import Request, Tokens
from .._model.scores import IMPOSSIBLE, entry_gaps, value_of
from .gaps import LogprobComparison
from .mismatches import Mismatch, Tolerances


def wrong_values(
    request: Request, tokens: Tokens, comparison: LogprobComparison, tolerances: Tolerances
) -> Iterator[Mismatch]:
    own, reference, _, allowance = comparison
    noise, tolerance = tolerances.noise, tolerances.noise.tolerance * allowance
    for position in np.flatnonzero(comparison.beyond(noise.tolerance))[:1].tolist():
        token = tokens[position]
        of_reference: float | None = float(reference.chosen[position])
        of_candidate: float | None = float(own.chosen[position])
        entries = np.concatenate([entry_gaps(own, reference), entry_gaps(reference, own)], 1)
        chosen_is_off = abs(own.chosen[position] - reference.chosen[position]) > tolerance
        if not chosen_is_off and entries[position].max() > tolerance:
            ids = np.concatenate([own.ids, reference.ids], axis=1)
            token = int(ids[position, entries[position].argmax()])
            of_reference = value_of(reference, position, token)
            of_candidate = value_of(own, position, token)
        yield Mismatch(
            WRONG_VALUES[request.logprobs_mode],
            position,
            f"{tolerances.name(token)} is {_shown(of_candidate)} in the candidate and "
            f"{_shown(of_reference)} in the reference; the tolerance is {tolerance:.2g}",
            may_be_spike=not comparison.beyond(noise.ceiling).any(),
        )


def _shown(value: float | None) -> str:
    if value is None or np.isnan(value):
        return "not listed"
    return "-inf" if value <= IMPOSSIBLE else f"{value:.6f}"
