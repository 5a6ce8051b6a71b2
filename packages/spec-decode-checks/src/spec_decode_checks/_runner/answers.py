"""The reference's side of each response: it reads the candidate's tokens, or runs the request."""

import itertools
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from .._checks import EVERY_CHECK
from .._checks._check import Check
from .._model.recording import OwnAnswer, ReferenceAnswer, ReferenceRecording, RequestResponse
from .._model.requests import (
    UNSCORED,
    Refusal,
    Request,
    constraints_of,
    fields_set,
    is_deterministic,
    scored_prompt,
    token_limit,
    unscored,
    without_prompt_scores,
)
from .._model.scenario import Finished, Malformed, work_of
from .._model.scores import Scores
from .._model.side import Identity
from .._model.workload import Progress
from .._oracles.messages import are_alike
from .._oracles.refusals import Served, needs_a_feature
from .._oracles.rerun import as_meant, needs_bias_margin
from .bias_margin import bias_margin
from .reference_engine import Pair, ReferenceEngine
from .semantics import SemanticsProbe

Pending = tuple[RequestResponse, ReferenceAnswer]

_BATCH = 64
_RERUN_TOP = 10


class Answers:
    def __init__(
        self,
        engine: ReferenceEngine,
        recording: ReferenceRecording,
        candidate: Identity,
        served: Served,
        reruns_all_deterministic: bool = False,
    ) -> None:
        self._engine, self._recording = engine, recording
        self._reruns_all_deterministic = reruns_all_deterministic
        self._context = engine.identity.info.max_model_len
        self._candidate = candidate
        self._candidate_context = candidate.info.max_model_len
        self._served = served
        # Many responses put the same question to the reference.
        self._scores: dict[Pair, Scores | Refusal] = {}
        self._reruns: dict[bytes, OwnAnswer | Refusal] = {}

    def fill(self, items: Sequence[Pending], progress: Progress) -> None:
        self._semantics = SemanticsProbe(
            self._engine, [e.request for e, _ in items if e.completion]
        )
        total, done = work_of(*(response.request for response, _ in items)), 0.0
        for batch in _batches(items):
            check = EVERY_CHECK[batch[0][0].check]
            progress(f"reference: {check.name}", done / total)
            done += work_of(*(response.request for response, _ in batch))
            answered = [item for item in batch if item[0].completion and self._fits(*item)]
            self._take_up(check, answered, [item for item in batch if self._is_doubtful(item[0])])

    def _take_up(
        self, check: Check, answered: Sequence[Pending], doubtful: Sequence[Pending]
    ) -> None:
        for response, answer in answered:
            answer.limit = self._semantics.doubt(response.request)
        constrained = [item for item in answered if constraints_of(item[0].request)]
        read = [(e, a) for e, a in answered if check.rescores(e.request) and not a.limit]
        # Under a grammar, even raw logprobs are those of the tokens that it allows.
        read = [(e, a) for e, a in read if not constraints_of(e.request)]
        self._rescore([(e, a) for e, a in read if not self._is_only_rerun(e.request)])
        deterministic = [(e, a) for e, a in answered if is_deterministic(e.request)]
        deterministic = [
            (e, a) for e, a in deterministic if a.scores is None or self._reruns_all_deterministic
        ]
        self._rerun([*deterministic, *doubtful])
        self._draw(constrained)
        self._rescore_prompts(answered)

    def _fits(self, response: RequestResponse, answer: ReferenceAnswer) -> bool:
        """The reference's context must not end a request where the candidate's does not."""
        reference, candidate = self._context, self._candidate_context
        if token_limit(response.request, reference) < token_limit(response.request, candidate):
            answer.limit = f"its max_model_len is {reference}, and the candidate's {candidate}"
        elif reason := _why_incomparable(response.request, self._engine.identity, self._candidate):
            answer.limit = reason
        return answer.limit is None

    def _is_only_rerun(self, request: Request) -> bool:
        has_raw_values = request.logprobs and request.logprobs_mode == "raw_logprobs"
        is_needless = self._reruns_all_deterministic and not has_raw_values
        return is_deterministic(request) and (is_needless or len(request.prompt) < UNSCORED)

    def _is_doubtful(self, response: RequestResponse) -> bool:
        """Unanswered, and only the reference can show whether that is a fault."""
        is_odd = isinstance(response.outcome, Malformed) and needs_a_feature(response.request)
        return is_odd or self._served.is_erratic(response)

    def _rescore(self, items: Sequence[Pending]) -> None:
        # Too many tokens are a finding already, and might not fit the context.
        items = [(e, a) for e, a in items if 0 < len(e.tokens) <= (e.request.max_tokens or 0)]
        scored = self._scored([(e.request.prompt, e.tokens) for e, _ in items])
        for (_, answer), scores in zip(items, scored, strict=True):
            if isinstance(scores, Refusal):
                answer.limit = scores.reason
            else:
                answer.scores = scores

    def _rescore_prompts(self, items: Sequence[Pending]) -> None:
        items = [(e, a) for e, a in items if _scores_its_prompt(e) and not e.request.lora]
        items = [(e, a) for e, a in items if scored_prompt(e.request)]
        requests = (response.request for response, _ in items)
        scored = self._scored([(r.prompt[: unscored(r)], scored_prompt(r)) for r in requests])
        for (_, answer), scores in zip(items, scored, strict=True):
            answer.prompt_scores = scores if isinstance(scores, Scores) else None

    def _scored(self, pairs: Sequence[Pair]) -> list[Scores | Refusal]:
        new = list(dict.fromkeys(pair for pair in pairs if pair not in self._scores))
        self._scores.update(zip(new, self._engine.rescore(new), strict=True))
        return [self._scores[pair] for pair in pairs]

    def _rerun(self, items: Sequence[Pending]) -> None:
        reruns = self._generated([self._as_rerun(response) for response, _ in items])
        for (response, answer), rerun in zip(items, reruns, strict=True):
            if isinstance(rerun, Refusal):
                answer.limit = rerun.reason
                continue
            answer.rerun, answer.limit = rerun, None
            if not isinstance(candidate := response.outcome, Finished):
                continue
            reference = rerun.finished.completion
            differing = self._engine.identity.capabilities.semantics.differs_from_vllm
            if needs_bias_margin(
                as_meant(response.request, differing), candidate.completion, reference
            ):
                plain, tokens = replace(rerun.request, stream=False), candidate.completion.tokens
                answer.bias_margin = bias_margin(self._engine, plain, tokens, reference)
            elif rerun.request.stream and _is_parsed_otherwise(candidate, rerun.finished):
                # A parser may make more of blocks than of single tokens.
                [whole] = self._generated([replace(rerun.request, stream=False)])
                if (
                    isinstance(whole, OwnAnswer)
                    and whole.finished.completion.tokens == reference.tokens
                ):
                    answer.unstreamed = whole.finished.message

    def _draw(self, items: Sequence[Pending]) -> None:
        """To set each draw beside one of its own, or else processed logprobs beside its own."""
        for is_raw in (True, False):
            some = [
                (e, a) for e, a in items if (e.request.logprobs_mode == "raw_logprobs") == is_raw
            ]
            ask = self._engine.draw if is_raw else self._generated
            drawn = ask([self._as_rerun(response) for response, _ in some])
            for (_, answer), own in zip(some, drawn, strict=True):
                if isinstance(own, OwnAnswer):
                    answer.rerun = own
                else:
                    answer.limit = own.reason

    def _as_rerun(self, response: RequestResponse) -> Request:
        request = replace(
            response.request, logprobs=max(response.request.logprobs or 0, _RERUN_TOP)
        )
        if response.completion is None:
            return request
        limit = token_limit(request, self._candidate_context)
        if limit != token_limit(request, self._context):
            request = replace(request, max_tokens=limit)
        # The ids are looked up among its likeliest tokens.
        return replace(without_prompt_scores(request), logprob_token_ids=None, seed=None, n=1)

    def _generated(self, requests: Sequence[Request]) -> list[OwnAnswer | Refusal]:
        keys = list(map(msgspec.msgpack.encode, requests))
        new = {key: r for key, r in zip(keys, requests, strict=True) if key not in self._reruns}
        self._reruns.update(zip(new, self._engine.generate([*new.values()]), strict=True))
        return [self._reruns[key] for key in keys]


def _scores_its_prompt(response: RequestResponse) -> bool:
    outcome = response.outcome
    return isinstance(outcome, Finished) and bool(outcome.prompt_scores or outcome.prompt_id_scores)


def _why_incomparable(request: Request, reference: Identity, candidate: Identity) -> str | None:
    of_reference, of_candidate = reference.capabilities.semantics, candidate.capabilities.semantics
    if of_reference.name == of_candidate.name:
        return None
    if request.max_tokens is None:
        return "it is another engine, whose context ends elsewhere"
    names = sorted(
        fields_set(request) & (of_reference.differs_from_vllm | of_candidate.differs_from_vllm)
    )
    return f"it is another engine, which may mean another thing by {names[0]}" if names else None


def _is_parsed_otherwise(candidate: Finished, reference: Finished) -> bool:
    if candidate.message is None or reference.message is None:
        return False
    same_tokens = candidate.completion.tokens == reference.completion.tokens
    return same_tokens and not are_alike(candidate.message, reference.message)


def _batches(items: Sequence[Pending]) -> Iterator[list[Pending]]:
    def key(item: Pending) -> tuple[str, str]:
        return item[0].check, item[0].request.logprobs_mode

    for _, group in itertools.groupby(items, key):
        while batch := list(itertools.islice(group, _BATCH)):
            yield batch
