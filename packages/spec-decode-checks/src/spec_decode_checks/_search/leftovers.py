"""A wrong distribution may be no more than a bug that single answers have shown already."""

from collections.abc import Sequence
from dataclasses import replace

from .._model.case import Case
from .._model.traits import LATEST_EARLY, LONG, Traits, traits_of
from .._oracles.judgement import Judgement
from .._oracles.problems import Standard
from .._oracles.sampling import SampledTokens
from .._report.causes import Cause
from .._report.failures import DISTRIBUTION, WRONG_LOGPROBS, WRONG_TOKEN
from .._report.verdict import Judged


def needs_that_skew(causes: Sequence[Cause], judged: Judged) -> Traits | None:
    """Those of a cause without whose requests the sampling tests pass."""
    standard = Standard(judged.run.noise, judged.reference.pieces)
    for cause in causes:
        if cause.needs and cause.smallest.kind in (WRONG_TOKEN, WRONG_LOGPROBS):
            others = (j for j in judged.run.judgements if not cause.needs <= _traits(j))
            rest = [replace(judgement, problems=[]) for judgement in others]
            SampledTokens(rest, judged.identity.info, standard)
            if not any(p.kind == DISTRIBUTION for judgement in rest for p in judgement.problems):
                return cause.needs
    return None


def _traits(judgement: Judgement) -> Traits:
    exchange = judgement.exchange
    case = Case(exchange.episode.scenario, exchange.outcome.request)
    is_late = len(exchange.tokens) > LATEST_EARLY
    return traits_of(case, len(exchange.tokens)) | ({LONG} if is_late else set())
