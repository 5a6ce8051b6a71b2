"""The reference's side of each exchange: it reads the candidate's tokens, or runs the request."""

import itertools
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from .._checks import EVERY_CHECK
from .._checks._check import Check
from .._model.recording import Exchange, OwnAnswer, ReferenceAnswer, ReferenceRecording
from .._model.requests import UNSCORED, Refusal, Request, fields_set, is_pinned, token_limit
from .._model.scenario import Finished, Malformed, work_of
from .._model.scores import Scores
from .._model.side import Identity
from .._model.workload import Progress
from .._oracles.messages import are_alike
from .._oracles.refusals import Served, needs_a_feature
from .._oracles.rerun import as_meant, needs_nudge
from .meanings import Meanings
from .nudge import nudge
from .reference_engine import Pair, ReferenceEngine

Pending = tuple[Exchange, ReferenceAnswer]

_BATCH = 64
_RERUN_TOP = 10


class Answers:
    def __init__(
        self,
        engine: ReferenceEngine,
        recording: ReferenceRecording,
        candidate: Identity,
        served: Served,
        reruns_all_pinned: bool = False,
    ) -> None:
        self._engine, self._recording = engine, recording
        self._reruns_all_pinned = reruns_all_pinned
        self._context = engine.identity.info.max_model_len
        self._candidate = candidate
        self._candidate_context = candidate.info.max_model_len
        self._served = served
        # Many exchanges put the same question to the reference.
        self._scores: dict[Pair, Scores | Refusal] = {}
        self._reruns: dict[bytes, OwnAnswer | Refusal] = {}

    def fill(self, items: Sequence[Pending], progress: Progress) -> None:
        self._meanings = Meanings(self._engine, [e.request for e, _ in items if e.completion])
        total, done = work_of(*(exchange.request for exchange, _ in items)), 0.0
        for batch in _batches(items):
            check = EVERY_CHECK[batch[0][0].check]
            progress(f"reference: {check.name}", done / total)
            done += work_of(*(exchange.request for exchange, _ in batch))
            answered = [item for item in batch if item[0].completion and self._fits(*item)]
            self._take_up(check, answered, [item for item in batch if self._is_doubtful(item[0])])

    def _take_up(
        self, check: Check, answered: Sequence[Pending], doubtful: Sequence[Pending]
    ) -> None:
        for exchange, answer in answered:
            answer.limit = self._meanings.doubt(exchange.request)
        read = [(e, a) for e, a in answered if check.rescores(e.request) and not a.limit]
        self._rescore([(e, a) for e, a in read if not self._is_only_rerun(e.request)])
        pinned = [(e, a) for e, a in answered if is_pinned(e.request)]
        pinned = [(e, a) for e, a in pinned if a.scores is None or self._reruns_all_pinned]
        self._rerun([*pinned, *doubtful])
        self._rescore_prompts(answered)

    def _fits(self, exchange: Exchange, answer: ReferenceAnswer) -> bool:
        """The reference's context must not end a request where the candidate's does not."""
        ours, theirs = self._context, self._candidate_context
        if token_limit(exchange.request, ours) < token_limit(exchange.request, theirs):
            answer.limit = f"its max_model_len is {ours}, and the candidate's {theirs}"
        elif reason := _why_incomparable(exchange.request, self._engine.identity, self._candidate):
            answer.limit = reason
        return answer.limit is None

    def _is_only_rerun(self, request: Request) -> bool:
        has_raw_values = request.logprobs and request.logprobs_mode == "raw_logprobs"
        is_needless = self._reruns_all_pinned and not has_raw_values
        return is_pinned(request) and (is_needless or len(request.prompt) < UNSCORED)

    def _is_doubtful(self, exchange: Exchange) -> bool:
        """Unanswered, and only the reference can show whether that is a fault."""
        is_odd = isinstance(exchange.outcome, Malformed) and needs_a_feature(exchange.request)
        return is_odd or self._served.is_erratic(exchange)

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
        items = [(e, a) for e, a in items if getattr(e.outcome, "prompt_scores", None)]
        items = [(e, a) for e, a in items if len(e.request.prompt) > UNSCORED]
        prompts = (exchange.request.prompt for exchange, _ in items)
        scored = self._scored([(prompt[:UNSCORED], prompt[UNSCORED:]) for prompt in prompts])
        for (_, answer), scores in zip(items, scored, strict=True):
            answer.prompt_scores = scores if isinstance(scores, Scores) else None

    def _scored(self, pairs: Sequence[Pair]) -> list[Scores | Refusal]:
        new = list(dict.fromkeys(pair for pair in pairs if pair not in self._scores))
        self._scores.update(zip(new, self._engine.rescore(new), strict=True))
        return [self._scores[pair] for pair in pairs]

    def _rerun(self, items: Sequence[Pending]) -> None:
        reruns = self._generated([self._as_rerun(exchange) for exchange, _ in items])
        for (exchange, answer), rerun in zip(items, reruns, strict=True):
            if isinstance(rerun, Refusal):
                answer.limit = rerun.reason
                continue
            answer.rerun, answer.limit = rerun, None
            if not isinstance(theirs := exchange.outcome, Finished):
                continue
            ours = rerun.finished.completion
            meanings = self._engine.identity.capabilities.dialect.own_meanings
            if needs_nudge(as_meant(exchange.request, meanings), theirs.completion, ours):
                tokens = theirs.completion.tokens, ours.tokens
                answer.nudge = nudge(self._engine, replace(rerun.request, stream=False), *tokens)
            elif rerun.request.stream and _is_parsed_otherwise(theirs, rerun.finished):
                # A parser may make more of blocks than of single tokens.
                [whole] = self._generated([replace(rerun.request, stream=False)])
                if isinstance(whole, OwnAnswer) and whole.finished.completion.tokens == ours.tokens:
                    answer.unstreamed = whole.finished.message

    def _as_rerun(self, exchange: Exchange) -> Request:
        request = replace(
            exchange.request, logprobs=max(exchange.request.logprobs or 0, _RERUN_TOP)
        )
        if exchange.completion is None:
            return request
        limit = token_limit(request, self._candidate_context)
        if limit != token_limit(request, self._context):
            request = replace(request, max_tokens=limit)
        return replace(request, seed=None, n=1, prompt_logprobs=None)

    def _generated(self, requests: Sequence[Request]) -> list[OwnAnswer | Refusal]:
        keys = list(map(msgspec.msgpack.encode, requests))
        new = {key: r for key, r in zip(keys, requests, strict=True) if key not in self._reruns}
        self._reruns.update(zip(new, self._engine.generate([*new.values()]), strict=True))
        return [self._reruns[key] for key in keys]


def _why_incomparable(request: Request, reference: Identity, candidate: Identity) -> str | None:
    ours, theirs = reference.capabilities.dialect, candidate.capabilities.dialect
    if ours.name == theirs.name:
        return None
    if request.max_tokens is None:
        return "it is another engine, whose context ends elsewhere"
    names = sorted(fields_set(request) & (ours.own_meanings | theirs.own_meanings))
    return f"it is another engine, which may mean another thing by {names[0]}" if names else None


def _is_parsed_otherwise(theirs: Finished, ours: Finished) -> bool:
    if theirs.message is None or ours.message is None:
        return False
    same_tokens = theirs.completion.tokens == ours.completion.tokens
    return same_tokens and not are_alike(theirs.message, ours.message)


def _batches(items: Sequence[Pending]) -> Iterator[list[Pending]]:
    def key(item: Pending) -> tuple[str, str]:
        return item[0].check, item[0].request.logprobs_mode

    for _, group in itertools.groupby(items, key):
        while batch := list(itertools.islice(group, _BATCH)):
            yield batch
