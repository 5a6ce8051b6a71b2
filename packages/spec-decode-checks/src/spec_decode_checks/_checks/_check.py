"""What a check is: a plan of scenarios, and a say in how their answers are judged and counted."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec

from .._model.options import Effort
from .._model.recording import Episode, Exchange, exchanges
from .._model.report import Status
from .._model.requests import Request
from .._model.scenario import Crashed, Refused, Scenario, Submit, Trace
from .._model.side import EngineInfo, Feature
from .._oracles.assessment import Assessment
from .._oracles.judgement import Judgement
from .._oracles.problems import Problem
from ._material import Material

_Result = TypeVar("_Result")

Plan = Generator[Scenario, Trace, _Result]


class Covered(NamedTuple):
    status: Status
    detail: str


@dataclass(frozen=True)
class Observed:
    """What came of one check."""

    episodes: Sequence[Episode]
    judged: Sequence[Judgement]  # those of its answers that the reference could judge
    run: Assessment
    info: EngineInfo
    effort: Effort
    # The places in a block at which a boundary can fall; none without speculation.
    offsets: range

    @property
    def tokens(self) -> int:
        return sum(len(judgement.exchange.tokens) for judgement in self.judged)


class Check(ABC):
    name: str
    needs: frozenset[Feature] = frozenset()
    # Kinds of problem that are this check's, whichever check's request shows them.
    claims: frozenset[str] = frozenset()
    # Whether a speculating candidate must accept a draft for the check to count.
    needs_accepted_draft = True
    is_seeded = False

    @abstractmethod
    def plan(self, material: Material) -> Plan[None]:
        """Yield scenarios, and get each one's trace back."""

    def rescores(self, request: Request) -> bool:
        """Whether the reference reads the candidate's tokens. If not, it runs the request too."""
        return request.temperature > 0

    def judge(self, episodes: Sequence[Episode]) -> Iterable[tuple[Episode, Problem]]:
        """What the oracles, which see every answer, cannot know."""
        return ()

    def explain(self, crash: Crashed, episode: Episode, episodes: Sequence[Episode]) -> str:
        return crash.summary

    def coverage(self, observed: Observed) -> Covered:
        """Did the situation really occur? At least one answer was judged."""
        return Covered("passed", f"{observed.tokens:,} tokens")

    def without_requests(self, info: EngineInfo) -> Covered:
        return Covered("uncovered", "no request ran")

    def ask(self, batch: Iterable[Submit]) -> Plan[list[Exchange]]:
        """Run one batch. What is refused is asked again, and then without its logprobs.

        The first shows whether the refusal is a rule, and the second lets the rest be checked.
        """
        answered: list[Exchange] = []
        pending = tuple(batch)
        for weakened in (False, False, True):
            if weakened:
                pending = tuple(_without_logprobs(pending))
            if not pending:
                break
            asked = list(exchanges(Episode(self.name, pending, (yield pending))))
            answered += [exchange for exchange in asked if exchange.completion is not None]
            pending = tuple(e.submit for e in asked if isinstance(e.outcome, Refused))
        return answered


def _without_logprobs(batch: Iterable[Submit]) -> Iterator[Submit]:
    replace = msgspec.structs.replace
    for submit in batch:
        if submit.request.logprobs and submit.request.logprobs_mode == "raw_logprobs":
            yield replace(submit, request=replace(submit.request, logprobs=None))
