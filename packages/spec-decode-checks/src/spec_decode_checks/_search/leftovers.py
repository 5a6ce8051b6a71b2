"""A wrong distribution may be no more than a bug that single answers have shown already."""

from collections.abc import Sequence
from dataclasses import replace

from .._findings.causes import Cause
from .._findings.comparison import Judged
from .._findings.failures import Failure
from .._model.case import Case
from .._model.kinds import MAY_SKEW, Kind
from .._model.traits import LATEST_EARLY, LONG, Traits, traits_of
from .._oracles.judgement import Judgement
from .._oracles.problems import Standard
from .._oracles.sampling import SampledTokens


def needs_that_skew(failure: Failure, causes: Sequence[Cause], judged: Judged) -> Traits | None:
    """Those of one of the causes without whose requests the sampling tests pass."""
    needs = [cause.needs for cause in causes if cause.needs and cause.smallest.kind in MAY_SKEW]
    if not needs or failure.judgement is None:
        return None
    others = (j for j in judged.run.judgements if not any(some <= _traits(j) for some in needs))
    rest = [replace(judgement, problems=[]) for judgement in others]
    SampledTokens(rest, judged.identity.info, Standard(judged.run.noise, judged.reference.pieces))
    if any(
        problem.kind == Kind.WRONG_DISTRIBUTION
        for judgement in rest
        for problem in judgement.problems
    ):
        return None
    return next((some for some in needs if some <= _traits(failure.judgement)), needs[0])


def _traits(judgement: Judgement) -> Traits:
    exchange = judgement.exchange
    case = Case(exchange.episode.scenario, exchange.outcome.request)
    is_late = len(exchange.tokens) > LATEST_EARLY
    return traits_of(case, len(exchange.tokens)) | ({LONG} if is_late else set())
