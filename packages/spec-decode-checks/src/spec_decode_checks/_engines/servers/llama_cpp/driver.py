"""A running `llama-server`, through its own /completion."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from ...._model.errors import EngineCrash, UsageError
from ...._model.requests import Chat, Refusal, Request, Tokens, token_limit
from ...._model.scenario import Aborted, Counted, Finished, Outcome, Refused
from ...._model.scores import Scores
from ...._model.side import Description, EngineInfo, Feature, Semantics, Setup
from ...answers import MalformedAnswer, text_of, tokens_of
from .._errors import Errors
from .._flight import OnChunk
from .._server import Model, Server
from .answers import Choice, LostTokens, Part
from .params import NO_ROOM, NO_UTF_8, TAKES, completion_body

_Shape = TypeVar("_Shape")

# Each request for a score adds this many tokens to the cached prompt, as a verification does.
_STRIDE = 4
_FORCED = 1e4


class _Settings(msgspec.Struct):
    n_ctx: int


class _Props(msgspec.Struct):
    default_generation_settings: _Settings
    total_slots: int
    build_info: str = ""


class _Slot(msgspec.Struct):
    speculative: bool = True


class _Tokenized(msgspec.Struct):
    tokens: Tokens


class _Detokenized(msgspec.Struct):
    content: str


class _Templated(msgspec.Struct):
    prompt: str


class LlamaCppServer(Server):
    errors = Errors({"Loading model": "loading", **dict.fromkeys((*NO_UTF_8, NO_ROOM), "refused")})
    takes = TAKES
    # These penalties count the prompt too, and its JSON has other white space.
    semantics = Semantics(
        "llama.cpp",
        frozenset({"presence_penalty", "frequency_penalty", "json_schema"}),
        lacks_draft_logprobs=True,
    )

    @classmethod
    def recognises(cls, model: Model) -> bool:
        return model.owned_by == "llamacpp"

    def describe(self) -> Description:
        try:
            slots = self._http.get(f"/slots?{urlencode({'model': self._model.id})}", list[_Slot])
        except MalformedAnswer:
            slots = [_Slot()]
        features: list[Feature] = ["text", "json-schema", "tools", "draft-totals"]
        features += ["choices"] if self._props.total_slots > 1 else []
        setup = Setup(versions={"llama.cpp": self._props.build_info})
        return self._described(*features, speculates=any(s.speculative for s in slots), setup=setup)

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        """It has no prompt logprobs. Each pair keeps to one slot, and so to its cached prompt."""

        def one(pair: tuple[Tokens, Tokens]) -> Scores | Refusal:
            prompt, tokens = pair
            rows: list[dict[int, float]] = [{}] * len(tokens)
            for n in sorted(range(len(tokens)), key=lambda n: n % _STRIDE):
                row = self._row(prompt + tokens[:n], tokens[n], top)
                if isinstance(row, Refusal):
                    return row
                rows[n] = row
            return Scores.from_mappings(tokens, rows, top)

        try:
            return self._http.each(one, pairs, self._props.total_slots)
        except MalformedAnswer as error:
            return [Refusal(str(error))] * len(pairs)

    def _connect(self) -> EngineInfo:
        self._props = self._http.get(f"/props?{urlencode({'model': self._model.id})}", _Props)
        if self._wanted.adapter:
            raise UsageError("llama.cpp has no --lora by name: start both servers with the adapter")
        self._alone = threading.Lock()
        self._is_text: dict[int, bool] = {}
        plain = self._encode("a")
        self._plain_token = 0 if isinstance(plain, Refusal) or not plain else plain[-1]
        return EngineInfo(
            name=f"llama.cpp {self._props.build_info} at {self._http.url}",
            model=self._model.id,
            max_model_len=self._props.default_generation_settings.n_ctx,
            vocabulary_size=(self._model.meta or {}).get("n_vocab"),
        )

    def _encode(self, prompt: str | Chat) -> Tokens | Refusal:
        if isinstance(prompt, Chat):
            templated = self._post("/apply-template", msgspec.to_builtins(prompt), _Templated, True)
            if isinstance(templated, Refusal):
                return templated
            prompt = templated.prompt
        answer = self._post("/tokenize", {"content": prompt, "add_special": True}, _Tokenized)
        return answer if isinstance(answer, Refusal) else tokens_of(answer.tokens)

    def _decode(self, span: Tokens) -> str | Refusal:
        answer = self._post("/detokenize", {"tokens": span}, _Detokenized, True)
        return answer if isinstance(answer, Refusal) else text_of(answer.content)

    def _answer(self, number: int, request: Request, on_chunk: OnChunk) -> Outcome:
        if request.n > self._props.total_slots:
            return Refused(number, f"n is {request.n}, and it has {self._props.total_slots} slots")
        choices = [Choice(request) for _ in range(request.n)]
        limit = token_limit(request, self._info.max_model_len)
        try:
            failed = self._extend(number, choices, request, on_chunk)
            for choice in choices:
                while not failed and request.ignore_eos and choice.ending == "eos":
                    if (left := limit - len(choice.tokens)) <= 0:
                        choice.ending = "limit"
                    else:
                        failed = self._extend(number, [choice], _rest(choice, left), on_chunk)
        except LostTokens:
            return Refused(number, "its streams lack the tokens of a split character", True)
        if failed:
            return failed
        self._counts.append(Counted(cached_tokens=choices[0].cached_tokens))
        first, *others = (choice.completion() for choice in choices)
        return Finished(
            number,
            first,
            {name: text for choice in choices for name, text in choice.contradictions.items()},
            tuple(others),
            is_without_logprobs=any(choice.is_without_logprobs for choice in choices),
        )

    def _extend(
        self, number: int, choices: Sequence[Choice], request: Request, on_chunk: OnChunk
    ) -> Refused | Aborted | None:
        body = {"model": self._model.id, **completion_body(request, self._info.max_model_len)}
        parts = self._parts(body, on_chunk)
        if isinstance(parts, Refusal) and NO_ROOM in parts.reason:
            # Slots that share one cache all fail when it is full.
            with self._alone:
                parts = self._parts(body, on_chunk)
        if parts is None:
            return Aborted(number)
        if isinstance(parts, Refusal):
            if any(words in parts.reason for words in NO_UTF_8):
                return Refused(number, "it fails when the model's bytes are no UTF-8", True)
            return Refused(number, parts.reason, NO_ROOM in parts.reason)
        by_index = defaultdict(list)
        for part in parts:
            by_index[part.index].append(part)
        if len(by_index) != len(choices):
            raise MalformedAnswer(f"asked for {len(choices)} choices, and got {len(by_index)}")
        for choice, index in zip(choices, sorted(by_index), strict=True):
            choice.add(by_index[index])
        return None

    def _parts(self, body: dict[str, Any], on_chunk: OnChunk = bool) -> list[Part] | Refusal | None:
        """None if the stream is no longer wanted."""
        if not body.get("stream"):
            if body["n"] > 1:
                return self._http.post("/completion", body, list[Part])
            answer = self._http.post("/completion", body, Part)
            return answer if isinstance(answer, Refusal) else [answer]
        parts = []
        with closing(self._http.events("/completion", body, Part)) as events:
            for part in events:
                if isinstance(part, Refusal):
                    return part
                if part.tokens and not on_chunk(len(part.tokens)):
                    return None
                parts.append(part)
        return parts

    def _row(self, prompt: Tokens, token: int, top: int) -> dict[int, float] | Refusal:
        """The token is forced, so that its own logprob comes too. Half a character gets none."""
        if token not in self._is_text:
            self._is_text[token] = "\ufffd" not in str(self._decode((token,)))
        forced = token if self._is_text[token] else self._plain_token
        request = Request(prompt=prompt, max_tokens=1, logprobs=top, logit_bias={forced: _FORCED})
        body = {"model": self._model.id, **completion_body(request, self._info.max_model_len)}
        answer = self._http.post("/completion", body, Part)
        if isinstance(answer, Refusal) and NO_ROOM in answer.reason:
            with self._alone:
                answer = self._http.post("/completion", body, Part)
        return answer if isinstance(answer, Refusal) else answer.first_row

    def _post(
        self, path: str, body: dict[str, Any], shape: type[_Shape], may_fail: bool = False
    ) -> _Shape | Refusal:
        """`may_fail`: its status for an unknown token, or a chat that it cannot read, is 500."""
        try:
            return self._http.post(path, {"model": self._model.id, **body}, shape)
        except EngineCrash as crash:
            if may_fail and " answered 500: " in crash.summary:
                return Refusal(crash.summary.partition(" answered 500: ")[2])
            raise


def _rest(choice: Choice, left: int) -> Request:
    """With the same seed, its draws would repeat those of the first part."""
    request = choice.request
    seed = None if request.seed is None else request.seed + len(choice.tokens)
    prompt = request.prompt + tuple(choice.tokens)
    return replace(request, prompt=prompt, max_tokens=left, seed=seed, n=1)


DRIVER = LlamaCppServer
