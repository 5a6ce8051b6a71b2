"""Any server that has OpenAI's /v1/completions, through that protocol alone."""

from collections.abc import Sequence
from contextlib import closing

from ...._model.errors import UsageError
from ...._model.requests import Chat, Refusal, Request, Tokens
from ...._model.scenario import Aborted, Counted, Outcome, Refused
from ...._model.scores import Scores
from ...._model.side import Description, EngineInfo, Semantics
from ...._model.text_only import CHARACTERS, as_text, as_tokens, beyond_the_protocol
from ...answers import MalformedAnswer
from ...text_view import chat_as_text
from .._errors import Errors
from .._flight import OnChunk
from .._server import Model, Server
from ..llama_cpp.params import NO_ROOM, NO_UTF_8
from .answers import Part, finished, usage_in
from .params import http_body

_PATH = "/v1/completions"
_ASSUMED_CONTEXT = 2048
# llama.cpp's, which Ollama and LM Studio pass on.
_BY_CHANCE = (*NO_UTF_8, NO_ROOM)


class OpenAiServer(Server):
    errors = Errors(
        {
            "Loading model": "loading",
            "Model is overloaded": "busy",  # in a stream, TGI gives every error status 422
            **dict.fromkeys(_BY_CHANCE, "refused"),
        }
    )

    @classmethod
    def recognises(cls, model: Model) -> bool:
        return True

    def describe(self) -> Description:
        # Nothing says what a penalty counts, or which cut-offs it samples with unasked.
        own = frozenset({"presence_penalty", "frequency_penalty", "temperature"})
        owner = self._model.owned_by or ""
        self.semantics = Semantics(f"openai {owner}".strip(), own, owner == "llamacpp")
        return self._described("text-only", "draft-totals", speculates=True)

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        return [Refusal("text does not say which tokens to score")] * len(pairs)

    def _connect(self) -> EngineInfo:
        model, wanted = self._model, self._wanted
        if wanted.adapter:
            remedy = "give its name as --candidate-model and --reference-model"
            raise UsageError(f"{self._http.url} takes no --lora: {remedy}")
        first = self._http.post(
            _PATH, self._body(Request(prompt=as_tokens("a"), max_tokens=1)), Part
        )
        if isinstance(first, Refusal) or not first.choices:
            raise MalformedAnswer(first.reason if isinstance(first, Refusal) else "no choices")
        told = model.max_model_len or model.context_length or (model.meta or {}).get("n_ctx")
        return EngineInfo(
            name=f"an OpenAI-compatible server at {self._http.url}",
            model=model.id,
            max_model_len=told or wanted.max_length or _ASSUMED_CONTEXT,
            vocabulary_size=CHARACTERS,
        )

    def _encode(self, prompt: str | Chat) -> Tokens | Refusal:
        text = chat_as_text(prompt)
        return text if isinstance(text, Refusal) else as_tokens(text)

    def _decode(self, span: Tokens) -> str:
        return as_text(span)

    def _answer(self, number: int, request: Request, on_chunk: OnChunk) -> Outcome:
        if lacking := beyond_the_protocol(request):
            return Refused(number, f"OpenAI's protocol has no {lacking[0]}")
        parts = []
        if request.stream:
            with closing(self._http.events(_PATH, self._body(request), Part)) as events:
                for part in events:
                    if isinstance(part, Part) and part.text and not on_chunk(len(part.text)):
                        return Aborted(number)
                    parts.append(part)
        else:
            parts.append(self._http.post(_PATH, self._body(request), Part))
        if refusal := next((part for part in parts if isinstance(part, Refusal)), None):
            return Refused(number, refusal.reason, any(w in refusal.reason for w in _BY_CHANCE))
        served = [part for part in parts if isinstance(part, Part)]
        details = usage_in(served).prompt_tokens_details
        self._counts.append(Counted(cached_tokens=details.cached_tokens if details else None))
        return finished(number, served)

    def _body(self, request: Request) -> dict[str, object]:
        return {"model": self._model.id, **http_body(request)}


DRIVER = OpenAiServer
