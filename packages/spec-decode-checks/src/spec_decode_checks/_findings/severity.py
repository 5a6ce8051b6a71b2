"""Whether a parameter makes a failure far worse than plain requests show it.

A bug that needs no parameter also strikes the requests that have one, and would hide any second bug
there. So the two are compared: in how often they go wrong, by how much, and where in a step.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._model import traits
from .._model.case import Case
from .._model.kinds import WRONG_VALUES, Kind
from .._model.scores import common_prefix
from .._model.side import EngineInfo
from .._model.traits import Traits
from .._oracles import rescoring
from .._oracles.lookup import offsets_of
from .._oracles.mismatches import Tolerances
from .._oracles.request_result import RequestResult
from .._oracles.spikes import binomial_tail

Symptom = tuple[Kind, str]
_Place = tuple[object, ...]

# A bug that needs any other trait is as bad as that parameter's value and aim make it.
CARRIERS = traits.OTHER_REQUESTS | {
    "temperature",
    "top_k",
    "seed",
    "stream",
    "n",
    "chat",
    traits.LONG,
}
_INCIDENTAL = traits.AMBIENT | traits.SHOWING | {traits.LONG}
_LEVEL = 1e-3
# The same bug may strike this much more often, or harder, where a parameter changes the text.
_MORE = 3
# Nats. A bug that can do this much would also emit a token that a parameter forbids.
_ANY_MARGIN = 6.0


class _Wrong(NamedTuple):
    place: _Place
    margin: float
    is_an_accepted_draft: bool | None  # None: unknown


class _Request(NamedTuple):
    key: int  # equal for those that went the same way
    scenario_run: int
    traits: Traits
    places: Counter[_Place]  # at which it could have gone wrong
    wrong: list[_Wrong]


class Severity:
    def __init__(
        self, results: Sequence[RequestResult], info: EngineInfo, tolerances: Tolerances
    ) -> None:
        symptoms = {(p.kind, p.variant) for r in results for p in r.mismatches}
        self._requests: dict[Symptom, list[_Request]] = {symptom: [] for symptom in symptoms}
        for result in results if symptoms else ():
            response = result.response
            if not result.is_judged or response.completion is None or result.starts:
                continue
            case = Case(response.scenario_run.scenario, response.outcome.request)
            own = traits.traits_of(case, len(response.tokens))
            offsets = offsets_of(response.request.prompt, response.completion, info)
            for symptom, requests in self._requests.items():
                places, wrong = _chances(result, symptom, offsets, tolerances)
                key = hash((response.request.prompt, response.tokens[: places.total()]))
                requests.append(_Request(key, id(response.scenario_run), own, places, wrong))
        self.aggravating = functools.cache(self._aggravating)

    def _aggravating(self, symptom: Symptom, needs: Traits) -> Traits:
        """The traits with which it is worse than a bug that has these needs can explain."""
        if not needs <= CARRIERS:
            return frozenset()
        requests = [r for r in self._requests.get(symptom, ()) if needs - _INCIDENTAL <= r.traits]
        usual = needs | _INCIDENTAL
        plain = [request for request in requests if request.traits <= usual]
        # A bug may need a certain neighbour, or earlier requests.
        struck = {request.scenario_run for request in plain if request.wrong}
        plain = [request for request in plain if request.scenario_run in struck]
        found: set[str] = set()
        while plain and (names := {name for r in requests for name in r.traits} - usual):
            chance, name = min(
                (_chance(plain, (r for r in requests if name in r.traits)), name) for name in names
            )
            if chance > _LEVEL:
                break
            found.add(name)
            requests = [request for request in requests if name not in request.traits]
        return frozenset(found)


def _chances(
    result: RequestResult, symptom: Symptom, offsets: Sequence[int], tolerances: Tolerances
) -> tuple[Counter[_Place], list[_Wrong]]:
    request, answer = result.response.request, result.response.completion
    mismatch = next((p for p in result.mismatches if (p.kind, p.variant) == symptom), None)
    reference, comparison = result.reference, result.comparison
    assert answer is not None
    if symptom[0] == Kind.WRONG_TOKEN:
        if reference.rerun is not None:
            end = common_prefix(answer.tokens, reference.rerun.finished.completion.tokens) + 1
            margins = {mismatch.position or 0: mismatch.behind} if mismatch else {}
        elif reference.scores is not None and not request.temperature:
            end = len(answer.tokens)
            margins = (
                rescoring.wrong_margins(answer, reference.scores, tolerances) if mismatch else {}
            )
        else:
            return Counter(), []
    elif symptom[0] in (Kind.WRONG_RAW_LOGPROBS, WRONG_VALUES[request.logprobs_mode]):
        if comparison is None or symptom[0] != WRONG_VALUES[request.logprobs_mode]:
            return Counter(), []
        end, beyond = len(comparison.gaps), comparison.beyond(tolerances.noise.tolerance)
        positions: list[int] = np.flatnonzero(beyond).tolist() if mismatch else []
        margins = {n: float(comparison.gaps[n]) for n in positions}
    else:
        kind: _Place = request.logprobs_mode, bool(request.logprobs)
        return Counter([kind]), [_Wrong(kind, 0, None)] * bool(mismatch)
    # An ending may have cut the last step short.
    goes_on = [*map(bool, offsets[1:]), None]
    pairs = zip(offsets[:end], goes_on, strict=False)
    places: list[_Place] = [(n > 0, *pair) for n, pair in enumerate(pairs)]
    wrong = [_Wrong(places[n], size, goes_on[n]) for n, size in margins.items() if n < len(places)]
    return Counter(places), wrong


def _chance(plain: Sequence[_Request], others: Iterable[_Request]) -> float:
    """That one bug does as much to the others."""
    without, with_it = ([*{r.key: r for r in some}.values()] for some in (plain, others))
    return _as_often(without, with_it) * _as_unlike(without, with_it)


def _as_often(plain: Sequence[_Request], others: Sequence[_Request]) -> float:
    usual, own = (sum((r.places for r in some), Counter[_Place]()) for some in (plain, others))
    # Errors come in runs, so a request counts once for each kind of place.
    wrong = [place for r in plain for place, _, _ in r.wrong if own[place]]
    with_it = [place for r in others for place in {w.place for w in r.wrong} if usual[place]]
    shares = [1 / (1 + usual[place] / (_MORE * own[place])) for place in wrong + with_it]
    return binomial_tail(len(with_it), len(shares), float(np.mean(shares))) if with_it else 1.0


def _as_unlike(plain: Sequence[_Request], others: Sequence[_Request]) -> float:
    """A bug has its habits: it may only accept wrong drafts, or only those that miss narrowly.

    Without the habit, each plain failure could have been as one of the others is.
    """
    usual = [wrong for request in plain for wrong in request.wrong]
    own = [request.wrong[0] for request in others if request.wrong]
    if not own or not usual:
        return 1.0
    widest = max(wrong.margin for wrong in usual)
    wider = min(max(wrong.margin for wrong in own), _ANY_MARGIN)
    chance = widest / wider if wider > _MORE * widest else 1.0
    only_accepts = all(wrong.is_an_accepted_draft is not False for wrong in usual)
    if only_accepts and sum(wrong.is_an_accepted_draft is False for wrong in own) > 1:
        places = sum((request.places for request in plain), Counter[_Place]())
        accepted = sum(n for place, n in places.items() if place[-1] is not False)
        chance = min(chance, max(accepted / places.total(), 1 / _MORE))
    return chance ** len(usual)
