"""One request's answer, put before each oracle that has something to go on."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._model.kinds import Kind
from .._model.recording import OwnAnswer, ReferenceAnswer, ReferenceRecording, RequestResponse
from .._model.requests import Completion, Message, Request, is_deterministic, scored_prompt
from .._model.scenario import Finished, Malformed, Refused
from .._model.side import Identity
from . import messages, rerun, rescoring
from .gaps import LogprobComparison, compare, compare_prompts
from .id_logprobs import wrong_ids
from .invariants import Invariants
from .mismatches import Flip, Mismatch, Remark, Tolerances, Undecided, in_the_prompt
from .noise import Noise
from .refusals import Served, needs_a_feature
from .values import wrong_values

_Manner = tuple[bool, bool]


@dataclass
class RequestResult:
    response: RequestResponse
    reference: ReferenceAnswer
    comparison: LogprobComparison | None = None
    prompt_comparison: LogprobComparison | None = None
    mismatches: list[Mismatch] = field(default_factory=list)
    flips: list[float] = field(default_factory=list)
    undecided: int = 0
    is_weighed: bool = False  # by the sampling tests
    # Breaches of an invariant that the reference does not keep either.
    excused: list[Mismatch] = field(default_factory=list)
    starts: Sequence[int] | None = None  # in an answer's text, of each row of its comparison

    def row_of(self, position: int) -> int:
        return position if self.starts is None else bisect.bisect_left(self.starts, position)

    @property
    def is_judged(self) -> bool:
        compared = self.reference.scores is not None or self.reference.rerun is not None
        return bool(self.mismatches) or (compared and self.response.completion is not None)

    def note(self, remark: Remark) -> None:
        if isinstance(remark, Flip):
            self.flips.append(remark.margin)
        elif isinstance(remark, Undecided):
            self.undecided += 1
        elif not any(p.label == remark.label and not p.may_be_spike for p in self.mismatches):
            self.mismatches.append(remark)


class Judge:
    def __init__(
        self,
        responses: Sequence[RequestResponse],
        candidate: Identity,
        reference: ReferenceRecording,
        noise: Noise,
    ) -> None:
        tolerances = Tolerances(noise, reference.pieces)
        self._tolerances, self._reference = tolerances, reference
        self._context = candidate.info.max_model_len
        semantics = reference.identity.capabilities.semantics
        self._is_one_semantics = candidate.capabilities.semantics.name == semantics.name
        self._differs_from_vllm = semantics.differs_from_vllm
        self._unknown_token = reference.unknown_token
        self._is_server = reference.side is not None and reference.side.url is not None
        self._served = Served(responses)
        self._shows_conventions = reference.verified
        listed = reference.identity.capabilities.listed_logprobs
        self._invariants, self._own_invariants = (
            Invariants(tolerances, side.info.max_model_len, listed, side.capabilities.features)
            for side in (candidate, reference.identity)
        )
        self._habits = self._breaches_in(reference.own_answers)
        self._reruns = [answer.rerun for answer in reference.answers if answer.rerun is not None]

    def __call__(self, response: RequestResponse, reference: ReferenceAnswer) -> RequestResult:
        result, outcome = RequestResult(response, reference), response.outcome
        if isinstance(outcome, Malformed):
            if reference.limit is None or not needs_a_feature(response.request):
                result.note(Mismatch(Kind.MALFORMED_ANSWER, None, outcome.reason))
        elif isinstance(outcome, Refused):
            if reference.rerun is not None and self._served.is_erratic(response):
                message = f"it serves others like it, and the reference this one: {outcome.reason}"
                result.note(Mismatch(Kind.ERRATIC_REFUSAL, None, message))
        elif isinstance(outcome, Finished):
            for remark in self._remarks(result, outcome):
                result.note(remark)
        return result

    def _remarks(self, result: RequestResult, finished: Finished) -> Iterator[Remark]:
        response, reference, tolerances = result.response, result.reference, self._tolerances
        request, answer = response.request, finished.completion
        result.comparison = compare(request, answer, reference)
        result.prompt_comparison = compare_prompts(finished.prompt_scores, reference.prompt_scores)
        if self._unknown_token in answer.tokens:
            position = answer.tokens.index(self._unknown_token)
            message = f"the model has no token {self._unknown_token}"
            yield Mismatch(Kind.UNREADABLE_TOKENS, position, message)
        if reference.rerun is not None and is_deterministic(request):
            of_reference = reference.rerun.finished.completion
            if self._is_one_semantics or not rerun.differ_by_convention(
                request, answer, of_reference, tolerances.pieces
            ):
                meant = rerun.as_meant(request, self._differs_from_vllm)
                yield from rerun.judge_tokens(
                    meant, answer, of_reference, reference.bias_margin, tolerances
                )
            if answer.tokens == of_reference.tokens:
                parsed = reference.rerun.finished.message, reference.unstreamed
                yield from _other_message(finished.message, *parsed)
        elif reference.scores is not None and request.temperature == 0:
            yield from rescoring.judge_tokens(answer, reference.scores, tolerances)
        yield from self._invariants.faults(request, answer)
        if result.comparison is not None:
            yield from wrong_values(request, answer.tokens, result.comparison, tolerances)
        if (comparison := result.prompt_comparison) is not None:
            for mismatch in wrong_values(request, scored_prompt(request), comparison, tolerances):
                yield in_the_prompt(request, mismatch)
        yield from wrong_ids(request, finished, reference, tolerances)
        breaches = self._invariants.breaches(request, finished, reference.readings)
        for breach in breaches if self._shows_conventions else ():
            if self._is_convention(breach, request, answer, reference):
                result.excused.append(breach)
            else:
                yield breach

    def _is_convention(
        self, breach: Mismatch, request: Request, answer: Completion, reference: ReferenceAnswer
    ) -> bool:
        """By the most similar answers that the reference gave."""
        if breach.kind == Kind.MISSING_FIELD and not (self._is_server and self._is_one_semantics):
            return True
        if (own := reference.rerun) is not None:
            if breach.label in self._own_breaches(own):
                return True
            same_request = own.request.logprobs or not request.logprobs
            if same_request and own.finished.completion.tokens == answer.tokens:
                return False
        habit = _manner(request), breach.label
        return habit in self._habits or (reference.scores is None and habit in self._rerun_habits)

    @functools.cached_property
    def _rerun_habits(self) -> set[tuple[_Manner, str]]:
        return self._breaches_in(self._reruns)

    def _breaches_in(self, answers: Sequence[OwnAnswer]) -> set[tuple[_Manner, str]]:
        return {(_manner(a.request), kind) for a in answers for kind in self._own_breaches(a)}

    def _own_breaches(self, answer: OwnAnswer) -> set[str]:
        breaches = self._own_invariants.breaches(answer.request, answer.finished, answer.readings)
        return {breach.label for breach in breaches}


def _other_message(own: Message | None, *given: Message | None) -> Iterator[Mismatch]:
    references = [message for message in given if message is not None]
    if own and references and not any(messages.are_alike(own, other) for other in references):
        yield messages.differing(own, references[-1])


def _manner(request: Request) -> _Manner:
    """An engine may treat sampled requests otherwise than greedy ones, and streams otherwise."""
    return request.temperature > 0, request.stream
