"""A running `vllm serve`."""

import math
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec

from ...._model.errors import EngineCrash, UsageError
from ...._model.images import question_about
from ...._model.requests import OFFLINE_ONLY, PARAMETERS, Chat, Refusal, Request, Tokens
from ...._model.scenario import Aborted, Finished, Outcome, Refused, Scenario, Trace
from ...._model.scores import IMPOSSIBLE, Scores, listed
from ...._model.side import Description, EngineInfo, Feature, Setup
from ...answers import MalformedAnswer, text_of, tokens_of
from .._flight import OnChunk, play
from .._server import Model, Server
from .answers import Completed, Detokenized, Scored, Tokenized, Version
from .counters import Counters
from .params import http_body
from .parts import Gathered, Part

_Shape = TypeVar("_Shape")

_ONLY_V2 = (0, 34)  # the first release without the V1 model runner
_REPEATS_ITSELF = Request(prompt=(3,) * 24, max_tokens=8, ignore_eos=True, logit_bias={3: 100.0})


class VllmServer(Server):
    takes = PARAMETERS.keys() - OFFLINE_ONLY

    @classmethod
    def recognises(cls, model: Model) -> bool:
        return (
            model.owned_by in ("vllm", "vllm-frontend-rs", None) and model.max_model_len is not None
        )

    def describe(self) -> Description:
        """Features of which it cannot tell are asked for, and perhaps refused."""
        features: set[Feature] = {"text", "choices", "json-schema", "tools", "parsers"}
        features.add("vllm-parameters")
        budgeted = Request(prompt=(1, 2, 3), max_tokens=1, thinking_token_budget=1)
        if isinstance(self._complete(0, budgeted), Finished):
            features.add("reasoning")
        if self._wanted.adapter:
            features.add("lora")
        if (counters := self._counters()).has_recurrent_state:
            features.add("recurrent")
        with suppress(EngineCrash):
            if not isinstance(self.tokenize([question_about(0)])[0], Refusal):
                features.add("images")
        more = {"setup": Setup(versions={"vllm": self._version}), "layout": counters.layout}
        return self._described(*features, speculates=self._may_speculate, **more)

    def run(self, scenario: Scenario) -> Trace:
        before = self._counters()
        trace = play(scenario, self._complete, self._http.concurrency)
        after = self._counters()
        done = sorted((e for e in trace if isinstance(e, Finished)), key=lambda e: e.request)
        if done and not any(outcome.completion.drafts for outcome in done):
            # Without per-request metrics, the first answer carries the whole batch's drafts.
            replace, drafts = msgspec.structs.replace, after.drafts.steps_since(before.drafts)
            first = replace(done[0], completion=replace(done[0].completion, drafts=drafts))
            trace = [first if event is done[0] else event for event in trace]
        return (*trace, after.counted_since(before))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        def one(pair: tuple[Tokens, Tokens]) -> Scores | Refusal:
            body = {"prompt": pair[0] + pair[1], "max_tokens": 1, "prompt_logprobs": top}
            try:
                answer = self._post("/v1/completions", body, Scored)
            except MalformedAnswer as error:
                return Refusal(str(error))
            return answer if isinstance(answer, Refusal) else answer.scores(*pair, top)

        return self._http.each(one, pairs)

    def _encode(self, prompt: str | Chat) -> Tokens | Refusal:
        body = msgspec.to_builtins(prompt) if isinstance(prompt, Chat) else {"prompt": prompt}
        answer = self._post("/tokenize", body, Tokenized)
        return answer if isinstance(answer, Refusal) else tokens_of(answer.tokens)

    def _decode(self, span: Tokens) -> str | Refusal:
        answer = self._post("/detokenize", {"tokens": span}, Detokenized)
        return answer if isinstance(answer, Refusal) else text_of(answer.prompt)

    def _post(self, path: str, body: dict[str, Any], shape: type[_Shape]) -> _Shape | Refusal:
        return self._http.post(path, {"model": self._model.id, **body}, shape)

    def _answer(self, number: int, request: Request, on_chunk: OnChunk) -> Outcome:
        body = {"model": request.lora or self._model.id, **http_body(request)}
        path = "/v1/completions" if request.chat is None else "/v1/chat/completions"
        if request.stream:
            return self._streamed(number, request, path, body, on_chunk)
        answer = (
            self._http.post(path, body, Completed)
            if request.chat is None
            else self._http.post(path, body, Part)
        )
        if isinstance(answer, Refusal):
            return Refused(number, answer.reason)
        if isinstance(answer, Part):
            (gathered := Gathered(request)).add(answer)
            return gathered.outcome(number)
        return answer.outcome(number, request)

    def _streamed(
        self, number: int, request: Request, path: str, body: dict[str, Any], on_chunk: OnChunk
    ) -> Outcome:
        gathered = Gathered(request)
        with closing(self._http.events(path, body, Part)) as parts:
            for part in parts:
                if isinstance(part, Refusal):
                    return Refused(number, part.reason)
                if (size := gathered.add(part)) and not on_chunk(size):
                    return Aborted(number)
        return gathered.outcome(number, (self._info.draft_length or 0) + 1)

    def _connect(self) -> EngineInfo:
        self._version = self._http.get("/version", Version).version
        if self._model.max_model_len is None:
            raise MalformedAnswer("its model has no max_model_len")
        counters = self._counters().drafts
        if counters.totals and not counters.draft_length:
            # The Rust frontend has totals without a drafter too, and positions only after a draft.
            self._complete(0, _REPEATS_ITSELF)
            counters = self._counters().drafts
        release = tuple(map(int, re.findall(r"\d+", self._version)[:2]))
        self._ensure_adapter("--lora-modules")
        self._may_speculate = bool(counters.draft_length) or not counters.are_kept
        self._require_raw_logprobs()
        return EngineInfo(
            name=f"vLLM {self._version} at {self._http.url}",
            model=self._model.root or self._model.id,
            max_model_len=self._model.max_model_len,
            draft_length=counters.draft_length or None,
            # A build from source may have any version, and from 0.35 on it has this counter.
            lookup_pads=release >= _ONLY_V2 or "verified_tokens" in counters.totals,
        )

    def _require_raw_logprobs(self) -> None:
        """Raw logprobs sum to at most 1 and ignore top-k; every other mode fails one test."""
        request = Request(prompt=(1, 2, 3), max_tokens=1, temperature=1, top_k=1, logprobs=5)
        answer = self._complete(0, request)
        if isinstance(answer, Finished) and (scores := answer.completion.logprobs):
            values = scores.values[0, : listed(scores)].tolist()
            masked = any(value <= IMPOSSIBLE for value in values)
            if masked or sum(math.exp(min(value, 1)) for value in values) > 1.001:
                raise UsageError(
                    f"{self._http.url} does not return raw logprobs: "
                    "start it without --logprobs-mode"
                )

    def _counters(self) -> Counters:
        try:
            return Counters.parse(self._http.text("/metrics"))
        except (MalformedAnswer, ValueError, KeyError, OverflowError):
            return Counters.parse("")


DRIVER = VllmServer
