"""A wrong distribution may be no more than a bug of single answers, or than one of the engine."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import msgspec

from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._findings.failures import Failure
from .._model.case import Case
from .._model.kinds import MAY_SKEW, Kind
from .._model.recording import ReferenceAnswer, responses
from .._model.requests import TOP, Request, with_at_most
from .._model.traits import LATEST_EARLY, LONG, Traits, traits_of
from .._oracles.gaps import own_scores
from .._oracles.mismatches import Tolerances
from .._oracles.request_result import RequestResult
from .._oracles.sampling import SampledTokens
from .replayer import Replayer, Stopped


def needs_that_skew(failure: Failure, causes: Sequence[Cause], judged: Comparison) -> Traits | None:
    """Those of one of the causes without whose requests the sampling tests pass."""
    needs = [cause.needs for cause in causes if cause.needs and cause.smallest.kind in MAY_SKEW]
    if not needs or failure.result is None:
        return None
    others = (r for r in judged.run.results if not any(some <= _traits(r) for some in needs))
    if _are_skewed([replace(result, mismatches=[]) for result in others], judged):
        return None
    return next((some for some in needs if some <= _traits(failure.result)), needs[0])


def skews_the_reference(own: Replayer) -> bool:
    """It is sent all the scenarios that had draws, and these are held to its own logprobs."""
    judged = own.judged
    runs = {
        id(r := each.response.scenario_run): r for each in judged.run.results if each.is_weighed
    }

    def with_logprobs(request: Request) -> Request:
        asking = msgspec.structs.replace(request, logprobs=request.logprobs or TOP)
        return with_at_most(asking, judged.reference.identity.capabilities.top_logprobs)

    replayer, _ = own.under(own.drawn, without_the_change=True)
    with closing(replayer), suppress(Stopped):
        trials = [
            replayer.run(Case(run.scenario).with_each(with_logprobs)) for run in runs.values()
        ]
        results = [
            RequestResult(each, ReferenceAnswer(scores=own_scores(each.completion)))
            for each in responses(*(trial.scenario_run for trial in trials if trial.scenario_run))
            if each.completion
        ]
        return _are_skewed(results, judged)
    return False


def _are_skewed(results: Sequence[RequestResult], judged: Comparison) -> bool:
    tolerances = Tolerances(judged.run.noise, judged.reference.pieces)
    SampledTokens(results, judged.identity.info, tolerances)
    return any(m.kind == Kind.WRONG_DISTRIBUTION for result in results for m in result.mismatches)


def _traits(result: RequestResult) -> Traits:
    response = result.response
    case = Case(response.scenario_run.scenario, response.outcome.request)
    is_late = len(response.tokens) > LATEST_EARLY
    return traits_of(case, len(response.tokens)) | ({LONG} if is_late else set())
