"""A running SGLang server, through its own /generate."""

import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import msgspec
from msgspec.structs import replace

from ...._model.requests import (
    MODELLED,
    UNMODELLED,
    UNSCORED,
    Chat,
    Refusal,
    Request,
    Tokens,
    fields_set,
    is_deterministic,
)
from ...._model.scenario import Aborted, Counted, Finished, Outcome, Refused
from ...._model.scores import Scores
from ...._model.side import Description, EngineInfo, Feature, Layout, Semantics, Setup
from ...answers import MalformedAnswer, text_of, tokens_of
from .._errors import Failed
from .._flight import OnChunk
from .._server import Model, Server
from .answers import Part
from .params import TAKES, generate_body, has_grammar

# It takes no prompt that comes nearer to the end of the context, less what drafts need.
_RESERVED = 6
_NO_TOKEN = 2**31 - 1


class _Settings(msgspec.Struct):
    """Of /server_info, which has every argument of the server."""

    version: str
    max_req_input_len: int
    max_total_num_tokens: int | None = None
    page_size: int | None = None
    device: str | None = None
    dtype: str | None = None
    speculative_algorithm: str | None = None
    speculative_num_draft_tokens: int | None = None
    incremental_streaming_output: bool = False
    enable_deterministic_inference: bool = False


class _Tokenized(msgspec.Struct):
    tokens: Tokens


class _Detokenized(msgspec.Struct):
    text: str


class SglangServer(Server):
    takes = TAKES
    # This penalty spares the prompt, and the others have other rules at their edges.
    semantics = Semantics(
        "SGLang",
        frozenset({"repetition_penalty", "min_tokens", "json_schema"}),
        drafts_shorten_context=True,
    )

    @classmethod
    def recognises(cls, model: Model) -> bool:
        return model.owned_by == "sglang"

    def describe(self) -> Description:
        given, versions = self._settings, {"sglang": self._settings.version}
        features: list[Feature] = ["text", "choices", "json-schema", "tools"]
        features += ["lora"] if self._wanted.adapter else []
        return self._described(
            *features,
            speculates=given.speculative_algorithm is not None,
            setup=Setup(versions=versions, device=given.device or "", dtype=given.dtype or ""),
            layout=Layout(
                block_size=given.page_size,
                cache_size=given.max_total_num_tokens,
                longest_prompt=given.max_req_input_len,
            ),
        )

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        def one(pair: tuple[Tokens, Tokens]) -> Scores | Refusal:
            prompt, tokens = pair
            request = Request(prompt=prompt + tokens, max_tokens=1, prompt_logprobs=top)
            if reason := self._unfit(request):
                return Refusal(reason)
            body = self._body(request) | {"logprob_start_len": len(prompt) - 1}
            try:
                answer = self._http.post("/generate", body, Part)
            except MalformedAnswer as error:
                return Refusal(str(error))
            return answer if isinstance(answer, Refusal) else answer.prompt_scores(tokens, top)

        return self._http.each(one, pairs)

    def _connect(self) -> EngineInfo:
        settings = self._settings = self._http.get("/server_info", _Settings)
        self._ensure_adapter("--lora-paths")
        # The count includes the token that the draft follows.
        drafted = (settings.speculative_num_draft_tokens or 1) - 1
        self._info = EngineInfo(
            name=f"SGLang {settings.version} at {self._http.url}",
            model=self._model.id,
            max_model_len=settings.max_req_input_len + _RESERVED,
            draft_length=(settings.speculative_algorithm and drafted) or None,
        )
        self._vocabulary = self._vocabulary_size()
        self._info = replace(self._info, vocabulary_size=self._vocabulary)
        self._is_tempered = False
        self._is_tempered = self._tempers_its_logprobs()
        return self._info

    def _vocabulary_size(self) -> int:
        """An unknown token in a prompt ends the server. In a bias it is refused, with the range.

        Every release that has /server_info checks a bias.
        """
        request = Request(prompt=(1,), max_tokens=1, logit_bias={_NO_TOKEN: 1.0})
        answer = self._http.post("/generate", self._body(request), Part)
        found = isinstance(answer, Refusal) and re.search(r"\[0, (\d+)\]", answer.reason)
        if not found:
            raise MalformedAnswer("it does not tell the size of its vocabulary")
        return int(found[1]) + 1

    def _unfit(self, request: Request) -> str | None:
        """Why a request must not be sent."""
        tokens = (*request.prompt, *request.stop_token_ids)
        if unknown := [token for token in tokens if not 0 <= token < self._vocabulary]:
            return f"token {unknown[0]} is not in a vocabulary of {self._vocabulary}"
        # With --allow-auto-truncate, it would answer another prompt.
        if len(request.prompt) > (longest := self._settings.max_req_input_len):
            return f"SGLang takes prompts of up to {longest} tokens"
        return None

    def _tempers_its_logprobs(self) -> bool:
        """It does unless SGLANG_RETURN_ORIGINAL_LOGPROB is set, which it does not tell."""
        values = []
        for temperature in (1.0, 0.25):
            request = Request(prompt=(1, 2, 3), max_tokens=1, logprobs=2, temperature=temperature)
            answer = self._complete(0, request)
            if not isinstance(answer, Finished) or not (scores := answer.completion.logprobs):
                return True
            values.append(scores.values[0, 0] - scores.values[0, 1])
        return bool(values[1] > 2 * values[0] or not values[0])

    def _encode(self, prompt: str | Chat) -> Tokens | Refusal:
        body = msgspec.to_builtins(prompt) if isinstance(prompt, Chat) else {"prompt": prompt}
        answer = self._http.post("/tokenize", body, _Tokenized)
        return answer if isinstance(answer, Refusal) else tokens_of(answer.tokens)

    def _decode(self, span: Tokens) -> str | Refusal:
        if not span:
            return ""
        body = {"tokens": span, "skip_special_tokens": False}
        answer = self._http.post("/detokenize", body, _Detokenized)
        return answer if isinstance(answer, Refusal) else text_of(answer.text)

    def _answer(self, number: int, request: Request, on_chunk: OnChunk) -> Outcome:
        if reason := self._unfit(request):
            return Refused(number, reason)
        if request.top_k and request.top_p < 1 and not is_deterministic(request):
            return Refused(number, "SGLang does not take top_p of what top_k leaves")
        body, chunks = self._body(request), defaultdict[int, list[int]](list)
        answer: Sequence[Part] | Part | Refusal | None
        if request.stream:
            answer = self._streamed(body, chunks, on_chunk)
        elif request.n > 1:
            answer = self._http.post("/generate", body, list[Part])
        else:
            answer = self._http.post("/generate", body, Part)
        if answer is None:
            return Aborted(number)
        if isinstance(answer, Refusal):
            return Refused(number, answer.reason)
        return self._finished(
            number, request, [answer] if isinstance(answer, Part) else answer, chunks
        )

    def _streamed(
        self, body: dict[str, Any], chunks: Mapping[int, list[int]], on_chunk: OnChunk
    ) -> list[Part] | Refusal | None:
        """None if the stream is no longer wanted."""
        latest: dict[int, Part] = {}
        with closing(self._http.events("/generate", body, Part)) as parts:
            for part in parts:
                if isinstance(part, Refusal):
                    return part
                if refusal := self._abortion(part):
                    return refusal
                if self._settings.incremental_streaming_output and part.index in latest:
                    part = part.after(latest[part.index])
                latest[part.index] = part
                if (size := len(part.output_ids) - sum(chunks[part.index])) > 0:
                    chunks[part.index].append(size)
                    if not on_chunk(size):
                        return None
        return [latest[index] for index in sorted(latest)]

    def _finished(
        self, number: int, request: Request, parts: Sequence[Part], chunks: Mapping[int, list[int]]
    ) -> Outcome:
        if refusal := next(filter(None, map(self._abortion, parts)), None):
            return Refused(number, refusal.reason)
        if len(parts) != request.n:
            raise MalformedAnswer(f"asked for {request.n} choices, and got {len(parts)}")
        if any(_met_the_eos(request, part) for part in parts):
            return Refused(number, "SGLang cannot ignore the EOS and keep stop tokens", True)
        is_tempered = self._is_tempered and request.temperature not in (0, 1)
        # Its logprobs are taken after the other parameters have changed the logits.
        is_raw = not (
            is_tempered or fields_set(request) & (MODELLED | UNMODELLED) - {"min_p", "lora"}
        )
        top, length = request.logprobs if is_raw else None, self._info.draft_length or 0
        first, *others = (part.completion(top, length, chunks[part.index]) for part in parts)
        meta, scores = parts[0].meta_info, None
        if request.prompt_logprobs and meta.input_token_logprobs:
            scores = parts[0].prompt_scores(request.prompt[UNSCORED:], request.prompt_logprobs)
        self._counts.append(
            Counted(cached_tokens=meta.cached_tokens, preemptions=meta.num_retractions)
        )
        contradictions = dict(
            pair for part in parts for pair in part.contradictions(request.prompt)
        )
        return Finished(
            number, first, contradictions, tuple(others), scores, is_without_logprobs=not is_raw
        )

    def _abortion(self, part: Part) -> Refusal | None:
        """The scheduler's errors come as an ending. Raise if it is no refusal."""
        ending = part.meta_info.finish_reason
        if ending is None or ending.type != "abort":
            return None
        return self._http.refusal(Failed(ending.status_code or 500, ending.message or "aborted"))

    def _body(self, request: Request) -> dict[str, Any]:
        if self._settings.enable_deterministic_inference and request.seed is None:
            # It would give all such requests one seed.
            request = replace(request, seed=random.getrandbits(31))
        return generate_body(request, self._info.max_model_len)


def _met_the_eos(request: Request, part: Part) -> bool:
    matched = getattr(part.meta_info.finish_reason, "matched", None)
    is_heeded = request.ignore_eos and request.stop_token_ids and not has_grammar(request)
    return bool(is_heeded) and isinstance(matched, int) and matched not in request.stop_token_ids


DRIVER = SglangServer
