"""What it takes to meet a failure again on a fresh engine, and ways to make that smaller."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from .requests import Request, Tokens
from .scenario import Abort, Scenario, Step, Submit, Wait, submits


class Case(NamedTuple):
    scenario: Scenario
    failing_request: int | None = None  # the request that goes wrong; a crash has none
    earlier: tuple[Scenario, ...] = ()  # each runs to its end first

    @property
    def requests(self) -> list[Request]:
        return [s.request for scenario in (*self.earlier, self.scenario) for s in submits(scenario)]

    @property
    def request(self) -> Request:
        return submits(self.scenario)[self.failing_request or 0].request

    @property
    def tokens(self) -> int:
        return sum(len(r.prompt) + r.n * (r.max_tokens or 0) for r in self.requests)

    def alone(self) -> "Case":
        return Case((Submit(self.request),), 0)

    def with_failing_request(self, request: Request) -> "Case":
        scenario = changed(
            self.scenario, lambda n, old: request if n == self.failing_request else old
        )
        return self._replace(scenario=scenario)

    def with_each(self, change: Callable[[Request], Request]) -> "Case":
        """Change every request but the failing request."""
        return Case(
            changed(
                self.scenario, lambda n, old: old if n == self.failing_request else change(old)
            ),
            self.failing_request,
            tuple(changed(scenario, lambda _, old: change(old)) for scenario in self.earlier),
        )

    def with_steps(self, places: Collection[int]) -> "Case":
        """The failing request's own step stays in any case."""
        own = self.failing_step
        kept = sorted({*places} if own is None else {*places, own})
        before = sum(isinstance(self.scenario[n], Submit) for n in kept if n < (own or 0))
        return Case(with_steps(self.scenario, kept), None if own is None else before, self.earlier)

    @property
    def failing_step(self) -> int | None:
        places = [n for n, step in enumerate(self.scenario) if isinstance(step, Submit)]
        return None if self.failing_request is None else places[self.failing_request]


class Tally(NamedTuple):
    """How often one request, sent many times, goes on with certain tokens after `prefix`."""

    prefix: Tokens
    tokens: Tokens
    is_negated: bool  # it counts all other tokens instead
    among: Tokens  # other draws are left out; empty: none is
    chance: float  # that a right engine has
    batch: int = 0  # copies of the case's scenario that run together
    batches: int = 0
    hits: int = 0
    draws: int = 0

    @property
    def border(self) -> float:
        """The share that the right engine and the wrong one are as unlikely to get beyond."""
        angles = (math.asin(math.sqrt(s)) for s in (self.chance, self.hits / max(self.draws, 1)))
        return math.sin(sum(angles) / 2) ** 2

    def counts(self, token: int) -> bool:
        return (token in self.tokens) != self.is_negated

    def event(self, pieces: dict[int, str]) -> str:
        if len(self.tokens) > 1:
            return f"a token {'outside' if self.is_negated else 'of'} {list(self.tokens)}"
        named = "".join(f"{pieces.get(token, '')!r} ({token})" for token in self.tokens)
        return f"a token other than {named}" if self.is_negated else named

    def sentence(self, pieces: dict[int, str]) -> str:
        return (
            f"{self.event(pieces)} came {self.hits:,} times in {self.draws:,} draws "
            f"({self.hits / self.draws:.1%}), and should {self.chance * self.draws:,.0f} times "
            f"({self.chance:.1%})"
        )


def changed(scenario: Scenario, change: Callable[[int, Request], Request]) -> Scenario:
    numbers = iter(range(len(scenario)))
    return tuple(
        Submit(change(next(numbers), step.request)) if isinstance(step, Submit) else step
        for step in scenario
    )


def with_steps(scenario: Scenario, places: Collection[int]) -> Scenario:
    """A step that names a request goes with it, and the others are numbered anew."""
    submitted = [place for place, step in enumerate(scenario) if isinstance(step, Submit)]
    kept = [number for number, place in enumerate(submitted) if place in places]
    steps: list[Step] = []
    for step in (step for place, step in enumerate(scenario) if place in places):
        if not isinstance(step, Wait | Abort):
            steps.append(step)
        elif step.request in kept:
            steps.append(replace(step, request=kept.index(step.request)))
    return tuple(steps)
