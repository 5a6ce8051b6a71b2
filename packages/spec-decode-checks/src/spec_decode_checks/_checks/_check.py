"""What a check is: a plan of scenarios, and a say in how their answers are judged and counted."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec

from .._model.kinds import Kind
from .._model.recording import RequestResponse, ScenarioRun, responses
from .._model.report import Status
from .._model.requests import MODELLED, UNMODELLED, Request, fields_set, is_deterministic
from .._model.scenario import Crashed, Refused, Scenario, Submit, Trace
from .._model.side import Capabilities, EngineInfo, Feature
from .._model.workload import Workload
from .._oracles.lookup import offsets_of
from .._oracles.mismatches import Mismatch
from .._oracles.request_result import RequestResult
from .._oracles.run_result import RunResult
from ._factory import RequestFactory

_Result = TypeVar("_Result")

Plan = Generator[Scenario, Trace, _Result]

# Rescoring returns logprobs for the whole prompt, and gets nothing from the prefix cache.
_LONGEST_RESCORED_PROMPT = 1024


class Covered(NamedTuple):
    status: Status
    detail: str


@dataclass(frozen=True)
class Observed:
    """What came of one check."""

    scenario_runs: Sequence[ScenarioRun]
    judged: Sequence[RequestResult]  # those of its answers that the reference could judge
    run: RunResult
    info: EngineInfo
    capabilities: Capabilities
    workload: Workload
    pieces: dict[int, str]
    # The places in a block at which a boundary can fall; none without speculation.
    offsets: range

    @property
    def tokens(self) -> int:
        return sum(len(result.response.tokens) for result in self.judged)

    @property
    def limit(self) -> int:
        return self.workload.length_limit(self.info.max_model_len)

    def offsets_in(self, response: RequestResponse) -> list[int]:
        """Each token's place in its step. Empty where only the sum of the drafts is known."""
        answer = response.completion
        if answer is None or (self.offsets and self.capabilities.sums_up(answer)):
            return []
        return offsets_of(response.request.prompt, answer, self.info)

    @property
    def has_accepted_draft(self) -> bool:
        answers = (response.completion for response in responses(*self.scenario_runs))
        return any(accepted for answer in answers if answer for _, accepted in answer.drafts)


class Check(ABC):
    name: str
    needs: frozenset[Feature] = frozenset()
    # Kinds of problem that are this check's, whichever check's request shows them.
    claims: frozenset[Kind] = frozenset()
    # The fields that it is about: a check that mixes them with others leaves their faults to it.
    parameters: frozenset[str] = frozenset()
    # Many engines or models cannot give it its situation, so a run is conclusive without it.
    is_optional = False
    # Whether a speculating candidate must accept a draft for the check to count.
    needs_accepted_draft = True
    is_seeded = False
    # It may leave the drafter worse for good, so acceptance is measured again after it.
    degrades_drafter = False
    works_on_text = False

    def runs_on(self, capabilities: Capabilities) -> bool:
        is_possible = self.works_on_text or not capabilities.is_text_only
        return is_possible and self.needs <= capabilities.features

    @abstractmethod
    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Yield scenarios, and get each one's trace back."""

    def work(self, factory: RequestFactory) -> float:
        """An estimate of the plan's `work_of`, for the progress display."""
        return 150 * factory.workload.repeats

    def rescores(self, request: Request) -> bool:
        """Whether the reference reads the candidate's tokens. If not, it runs the request too."""
        return not is_deterministic(request)

    def judge(self, scenario_runs: Sequence[ScenarioRun]) -> Iterable[tuple[ScenarioRun, Mismatch]]:
        """What the oracles, which see every answer, cannot know."""
        return ()

    def explain(
        self, crash: Crashed, scenario_run: ScenarioRun, scenario_runs: Sequence[ScenarioRun]
    ) -> str:
        return crash.summary

    def coverage(self, observed: Observed) -> Covered:
        """Did the situation really occur? At least one answer was judged."""
        return Covered("passed", f"{observed.tokens:,} {observed.capabilities.unit}")

    def without_requests(self, observed: Observed) -> Covered:
        return Covered("uncovered", "no request ran: give prompts that get drafts accepted")

    def ask(self, batch: Iterable[Submit]) -> Plan[list[RequestResponse]]:
        """Run one batch. What is refused is asked again, and then without its logprobs.

        The first shows whether the refusal is a rule, and the second lets the rest be checked.
        """
        answered: list[RequestResponse] = []
        pending = tuple(batch)
        for weakened in (False, False, True):
            if weakened:
                pending = tuple(_without_logprobs(pending))
            if not pending:
                break
            asked = yield from self.play(pending)
            answered += [response for response in asked if response.completion is not None]
            pending = tuple(
                _again(e.submit, e.outcome) for e in asked if isinstance(e.outcome, Refused)
            )
        return answered

    def play(self, scenario: Scenario) -> Plan[list[RequestResponse]]:
        return list(responses(ScenarioRun(self.name, scenario, (yield scenario))))


class Situation(Check):
    """Its row passes only where the engine is known to have been in the situation."""

    is_optional = True
    needs_accepted_draft = False

    @abstractmethod
    def occurred(self, observed: Observed) -> Covered: ...

    def coverage(self, observed: Observed) -> Covered:
        covered = self.occurred(observed)
        if covered.status == "passed" and observed.offsets and not observed.has_accepted_draft:
            lack = "no draft was accepted: give prompts that repeat themselves"
            return Covered("uncovered", f"{covered.detail}; {lack}")
        return covered

    def rescores(self, request: Request) -> bool:
        """Where it can, since that judges every token, also after a divergence."""
        processed = fields_set(request) & {*MODELLED, *UNMODELLED, "stop", "stop_token_ids"}
        is_plain = not (processed or request.temperature) and request.ignore_eos
        is_short = len(request.prompt) <= _LONGEST_RESCORED_PROMPT
        return not is_deterministic(request) or (is_plain and is_short)


def _again(submit: Submit, refused: Refused) -> Submit:
    """What a stream lost, a whole answer may have."""
    replace = msgspec.structs.replace
    whole = replace(submit, request=replace(submit.request, stream=False))
    return whole if refused.is_by_chance else submit


def _without_logprobs(batch: Iterable[Submit]) -> Iterator[Submit]:
    replace = msgspec.structs.replace
    for submit in batch:
        if submit.request.logprobs and submit.request.logprobs_mode == "raw_logprobs":
            yield replace(submit, request=replace(submit.request, logprobs=None))
