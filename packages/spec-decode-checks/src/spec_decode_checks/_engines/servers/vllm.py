"""A running `vllm serve`."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from ..._model.errors import EngineCrash, UsageError
from ..._model.requests import Prompt, Refusal, Request, Tokens
from ..._model.scenario import Finished, Malformed, Outcome, Refused, Scenario, Trace, submits
from ..._model.scores import IMPOSSIBLE, Scores, listed
from ..._model.side import EngineInfo, Feature
from ..answers import MalformedAnswer, text_of, tokens_of
from ..interface import Driver
from ..vllm_params import sampling_fields
from ._http import Http
from ._vllm_answers import Completed, Detokenized, Models, Scored, Tokenized, Version
from ._vllm_counters import DraftCounters

_Shape = TypeVar("_Shape")


class VllmServer(Driver):
    def __init__(self, http: Http) -> None:
        self._http = http
        try:
            self._describe()
            self._require_raw_logprobs()
        except BaseException:
            self.close()
            raise

    def info(self) -> EngineInfo:
        return self._info

    def features(self) -> frozenset[Feature]:
        return frozenset({"text"})

    def speculates(self) -> bool:
        return self._may_speculate

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        def one(prompt: Prompt) -> Tokens | Refusal:
            body = {"prompt" if isinstance(prompt, str) else "messages": prompt}
            answer = self._post("/tokenize", body, Tokenized)
            return answer if isinstance(answer, Refusal) else tokens_of(answer.tokens)

        try:
            return self._http.each(one, prompts)
        except MalformedAnswer as error:
            raise EngineCrash(str(error)) from None

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        def one(span: Tokens) -> str:
            answer = self._post("/detokenize", {"tokens": span}, Detokenized)
            return "\ufffd" if isinstance(answer, Refusal) else text_of(answer.prompt)

        try:
            return self._http.each(one, spans)
        except MalformedAnswer as error:
            raise EngineCrash(str(error)) from None

    def run(self, scenario: Scenario) -> Trace:
        before = self._draft_counters()
        numbered = [(number, submit.request) for number, submit in enumerate(submits(scenario))]
        trace = self._http.each(lambda pair: self._complete(*pair), numbered)
        done = [outcome for outcome in trace if isinstance(outcome, Finished)]
        if done and not any(outcome.completion.drafts for outcome in done):
            # Without per-request metrics, the first answer carries the whole batch's drafts.
            replace, drafts = msgspec.structs.replace, self._draft_counters().steps_since(before)
            first = replace(done[0], completion=replace(done[0].completion, drafts=drafts))
            trace[first.request] = first
        return tuple(trace)

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        def one(pair: tuple[Tokens, Tokens]) -> Scores | Refusal:
            body = {"prompt": pair[0] + pair[1], "max_tokens": 1, "prompt_logprobs": top}
            try:
                answer = self._post("/v1/completions", body, Scored)
            except MalformedAnswer as error:
                return Refusal(str(error))
            return answer if isinstance(answer, Refusal) else answer.scores(*pair, top)

        return self._http.each(one, pairs)

    def close(self) -> None:
        self._http.close()

    def _post(self, path: str, body: dict[str, Any], shape: type[_Shape]) -> _Shape | Refusal:
        return self._http.post(path, {"model": self._served_name, **body}, shape)

    def _complete(self, number: int, request: Request) -> Outcome:
        if request.logprobs_mode != "raw_logprobs":
            return Refused(number, "a server keeps the logprobs_mode that it started with")
        body = sampling_fields(request) | {
            "prompt": request.prompt,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "structured_outputs": None if request.regex is None else {"regex": request.regex},
        }
        try:
            answer = self._post("/v1/completions", body, Completed)
            if isinstance(answer, Refusal):
                return Refused(number, answer.reason)
            return answer.outcome(number, request)
        except MalformedAnswer as error:
            return Malformed(number, str(error))

    def _describe(self) -> None:
        try:
            model = self._http.get("/v1/models", Models).data[0]
            version = self._http.get("/version", Version).version
        except MalformedAnswer as error:
            raise UsageError(
                f"{self._http.url} did not answer as vLLM does ({error}): "
                "give the root URL of a vLLM server"
            ) from None
        counters = self._draft_counters()
        self._served_name = model.id
        self._may_speculate = bool(counters.totals) or not counters.are_kept
        self._info = EngineInfo(
            name=f"vLLM {version} at {self._http.url}",
            model=model.root or model.id,
            max_model_len=model.max_model_len,
            draft_length=counters.draft_length or None,
            lookup_pads=counters.is_v2_only,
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

    def _draft_counters(self) -> DraftCounters:
        try:
            return DraftCounters.parse(self._http.send("GET", "/metrics").text)
        except (MalformedAnswer, ValueError, KeyError, OverflowError):
            return DraftCounters.parse("")
