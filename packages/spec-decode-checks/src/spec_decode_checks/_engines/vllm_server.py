"""A running `vllm serve`."""

import math
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import msgspec

from .._engine import Completion, Engine, EngineInfo, Prompt, Refusal, Request, Tokens
from .._errors import UsageError
from .._scores import IMPOSSIBLE, Scores
from .http import Http
from .vllm_counters import DraftCounters
from .vllm_params import sampling_fields, verified_steps

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ServerEngine(Engine):
    def __init__(self, url: str, api_key: str | None, timeout: float, concurrency: int) -> None:
        self._http = Http(url, api_key, timeout, concurrency)
        self._concurrency = concurrency
        try:
            self._info, self._served_name = self._describe()
            self._require_raw_logprobs()
        except BaseException:
            self.close()
            raise

    def info(self) -> EngineInfo:
        return self._info

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        def one(prompt: Prompt) -> Tokens | Refusal:
            answer = self._post(
                "/tokenize", {"prompt" if isinstance(prompt, str) else "messages": prompt}
            )
            return answer if isinstance(answer, Refusal) else tuple(answer["tokens"])

        return self._each(one, prompts)

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        def one(span: Tokens) -> str:
            answer = self._post("/detokenize", {"tokens": span})
            return "\ufffd" if isinstance(answer, Refusal) else str(answer["prompt"])

        return self._each(one, spans)

    def generate(self, requests: Sequence[Request]) -> list[Completion | Refusal]:
        before = self._draft_counters()
        answers = self._each(self._complete, requests)
        done = [(i, answer) for i, answer in enumerate(answers) if isinstance(answer, Completion)]
        if done and not any(answer.drafts for _, answer in done):
            # Without per-request metrics, the first answer carries the whole batch's drafts.
            index, answer = done[0]
            drafts = self._draft_counters().steps_since(before)
            answers[index] = msgspec.structs.replace(answer, drafts=drafts)
        return answers

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        def one(pair: tuple[Tokens, Tokens]) -> Scores | Refusal:
            prompt, tokens = pair
            body = {"prompt": prompt + tokens, "max_tokens": 1, "prompt_logprobs": top}
            answer = self._post("/v1/completions", body)
            if isinstance(answer, Refusal):
                return answer
            rows = answer["choices"][0]["prompt_logprobs"][len(prompt) :]
            values = [{int(token): e["logprob"] for token, e in row.items()} for row in rows]
            return Scores.from_mappings(tokens, values, top)

        return self._each(one, pairs)

    def close(self) -> None:
        self._http.close()

    def _each(self, call: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        # Daemon threads, unlike an executor's, do not hold up Ctrl-C until a hung server answers.
        with ThreadPool(max(1, min(self._concurrency, len(items)))) as pool:
            return list(pool.imap(call, items))

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        return self._http.post(path, {"model": self._served_name, **body})

    def _complete(self, request: Request) -> Completion | Refusal:
        if request.logprobs_mode != "raw_logprobs":
            return Refusal("a server keeps the logprobs_mode that it started with")
        body = sampling_fields(request) | {
            "prompt": request.prompt,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "structured_outputs": None if request.regex is None else {"regex": request.regex},
        }
        answer = self._post("/v1/completions", body)
        if isinstance(answer, Refusal):
            return answer
        choice = answer["choices"][0]
        tokens = tuple(choice["token_ids"])
        logprobs = None
        if request.logprobs:
            rows = [
                {int(name.removeprefix("token_id:")): value for name, value in (row or {}).items()}
                for row in choice["logprobs"]["top_logprobs"]
            ]
            logprobs = Scores.from_mappings(tokens, rows, request.logprobs)
        steps = (answer.get("metrics") or {}).get("speculative_decoding") or {}
        return Completion(
            tokens=tokens,
            text=choice["text"],
            finish_reason=choice["finish_reason"],
            logprobs=logprobs,
            drafts=verified_steps(steps.get),
        )

    def _describe(self) -> tuple[EngineInfo, str]:
        match self._http.json(self._http.send("GET", "/v1/models")):
            case {"data": [{"id": str(name), "max_model_len": int(context)} as model, *_]}:
                version = self._http.json(self._http.send("GET", "/version"))["version"]
                counters = self._draft_counters()
                return EngineInfo(
                    name=f"vLLM {version} at {self._http.url}",
                    model=model.get("root") or name,
                    max_model_len=context,
                    draft_length=counters.draft_length or None,
                    lookup_pads=counters.is_v2_only,
                ), name
        raise UsageError(f"{self._http.url} lists no model as vLLM does: give a vLLM server's URL")

    def _require_raw_logprobs(self) -> None:
        """Raw logprobs sum to at most 1 and ignore top-k; every other mode fails one test."""
        request = Request(prompt=(1, 2, 3), max_tokens=1, temperature=1, top_k=1, logprobs=5)
        answer = self._complete(request)
        if isinstance(answer, Completion) and answer.logprobs:
            values = answer.logprobs.values[0].tolist()
            if min(values) <= IMPOSSIBLE or sum(math.exp(min(v, 1)) for v in values) > 1.001:
                raise UsageError(
                    f"{self._http.url} does not return raw logprobs: "
                    "start it without --logprobs-mode"
                )

    def _draft_counters(self) -> DraftCounters:
        return DraftCounters.parse(self._http.send("GET", "/metrics").text)
