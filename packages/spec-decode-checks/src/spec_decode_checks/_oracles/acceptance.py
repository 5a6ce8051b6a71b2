"""How many drafts were accepted, with 95% intervals."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._model.recording import AGAIN, RequestResponse, ScenarioRun, responses
from .._model.report import Acceptance, Estimate
from .._model.scenario import Aborted, Malformed
from .._model.scores import Array

Steps = Sequence[tuple[int, int]]

_Z = 1.96
_FEWEST_REQUESTS = 5
_FEWER_DRAFTS = 4


class LaterRate(NamedTuple):
    """Of a batch that was asked again."""

    after: str
    first: Estimate
    rate: Estimate


def impossible_counts(responses: Sequence[RequestResponse], draft_length: int | None) -> str | None:
    """Why the candidate's draft counts cannot be true, or None if they can."""
    claimed, emitted, room = Counter[str](), Counter[str](), Counter[str]()
    for response in responses:
        check, request, answer = response.check, response.request, response.completion
        if isinstance(response.outcome, Aborted | Malformed):
            # A server's counters hold their drafts too.
            room[check] += request.n * ((request.max_tokens or 0) + (draft_length or 0))
        if answer is None:
            continue
        if not all(0 <= accepted <= drafted for drafted, accepted in answer.drafts):
            return "they contradict each other"
        claimed[check] += sum(accepted + 1 for _, accepted in answer.drafts)
        emitted[check] += len(answer.tokens)
        # An ending cuts off the last block, and a server runs on until it sees a stop string.
        run_on = (request.max_tokens or 0) if request.stop else 0
        cut_off = draft_length or max((drafted for drafted, _ in answer.drafts), default=0)
        room[check] += max(len(answer.tokens), run_on) + cut_off
    for check, tokens in claimed.items():
        if tokens > room[check]:
            return f"they account for {tokens:,} tokens in {check}, which had {emitted[check]:,}"
    return None


def later_rates(scenario_runs: Sequence[ScenarioRun]) -> Iterator[LaterRate]:
    for before, scenario_run in itertools.pairwise(scenario_runs):
        if scenario_run.check == AGAIN:
            first = next(
                other for other in scenario_runs if other.scenario == scenario_run.scenario
            )
            then, now = (
                [e.completion.drafts for e in responses(one) if e.completion is not None]
                for one in (first, scenario_run)
            )
            if len(now) >= len(then) and (rates := acceptance(then)):
                yield LaterRate(before.check, rates.rate, _rate_again(then, now))


def _rate_again(first: Sequence[Steps], again: Sequence[Steps]) -> Estimate:
    """Where drafts have all but stopped, they count as rejected."""
    before, now = (sum(drafted for steps in r for drafted, _ in steps) for r in (first, again))
    if now * _FEWER_DRAFTS >= before and (rates := acceptance(again)):
        return rates.rate
    accepted = sum(accepted for steps in again for _, accepted in steps)
    return _share(np.array([accepted]), np.array([max(before, 1)]))


def acceptance(requests: Sequence[Steps], are_totals: bool = False) -> Acceptance | None:
    groups = [np.array(steps) for steps in requests if steps]
    if not groups or not (length := max(int(group[:, 0].max()) for group in groups)):
        return None
    if len(groups) < _FEWEST_REQUESTS:
        groups = list(np.concatenate(groups)[:, None, :])
    steps = np.array([len(group) for group in groups])
    drafted, accepted = np.array([group.sum(axis=0) for group in groups]).T
    if are_totals:
        return Acceptance(rate=_share(accepted, drafted), mean_length=None, by_position=[])
    fill = _share(accepted, steps * length)
    return Acceptance(
        rate=_share(accepted, drafted),
        mean_length=Estimate(*(1 + length * x for x in (fill.value, fill.low, fill.high))),
        by_position=[
            _share(np.array([(group[:, 1] > position).sum() for group in groups]), steps)
            for position in range(length)
        ],
    )


def _share(hits: Array, tries: Array) -> Estimate:
    """Wilson's interval, on fewer tries where those of one request resemble each other."""
    total = float(tries.sum())
    share = min(float(hits.sum()) / total, 1.0)
    between_requests = float(((hits - share * tries) ** 2).sum()) / total**2
    if between_requests > 0:
        variance = between_requests * len(hits) / (len(hits) - 1)
        total = max(min(total, share * (1 - share) / variance), 1.0)
    centre = share + _Z**2 / (2 * total)
    spread = _Z * math.sqrt(share * (1 - share) / total + _Z**2 / (4 * total**2))
    scale = 1 + _Z**2 / total
    return Estimate(share, max((centre - spread) / scale, 0), min((centre + spread) / scale, 1))
