"""A wrong distribution may be no more than a bug that single answers have shown already."""

from collections.abc import Sequence
from dataclasses import replace

from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._findings.failures import Failure
from .._model.case import Case
from .._model.kinds import MAY_SKEW, Kind
from .._model.traits import LATEST_EARLY, LONG, Traits, traits_of
from .._oracles.mismatches import Tolerances
from .._oracles.request_result import RequestResult
from .._oracles.sampling import SampledTokens


def needs_that_skew(failure: Failure, causes: Sequence[Cause], judged: Comparison) -> Traits | None:
    """Those of one of the causes without whose requests the sampling tests pass."""
    needs = [cause.needs for cause in causes if cause.needs and cause.smallest.kind in MAY_SKEW]
    if not needs or failure.result is None:
        return None
    others = (r for r in judged.run.results if not any(some <= _traits(r) for some in needs))
    rest = [replace(result, mismatches=[]) for result in others]
    SampledTokens(rest, judged.identity.info, Tolerances(judged.run.noise, judged.reference.pieces))
    if any(m.kind == Kind.WRONG_DISTRIBUTION for result in rest for m in result.mismatches):
        return None
    return next((some for some in needs if some <= _traits(failure.result)), needs[0])


def _traits(result: RequestResult) -> Traits:
    response = result.response
    case = Case(response.scenario_run.scenario, response.outcome.request)
    is_late = len(response.tokens) > LATEST_EARLY
    return traits_of(case, len(response.tokens)) | ({LONG} if is_late else set())
