"""What all kinds of server share."""

import re
import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence, Set
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec

from ..._model.errors import EngineCrash, UsageError
from ..._model.requests import PARAMETERS, Chat, Prompt, Refusal, Request, Tokens, fields_set
from ..._model.scenario import Counted, Malformed, Outcome, Refused, Scenario, Trace
from ..._model.side import Description, EngineInfo, Feature, Semantics
from ..answers import MalformedAnswer
from ..interface import Driver
from ._errors import Errors
from ._flight import OnChunk, play
from ._http import Http

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Model(msgspec.Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None  # of a LoRA adapter
    # Servers tell their context in one of these, or not at all.
    max_model_len: int | None = None
    context_length: int | None = None
    meta: dict[str, Any] | None = None


class Models(msgspec.Struct):
    data: Annotated[list[Model], msgspec.Meta(min_length=1)]


class Wanted(NamedTuple):
    """What the user said of a server. Empty where they said nothing."""

    kind: str = ""
    model: str = ""
    adapter: str | None = None
    max_length: int | None = None


class Server(Driver):
    errors: ClassVar[Errors] = Errors()
    takes: ClassVar[Set[str]] = PARAMETERS.keys()  # a request with any other is refused
    semantics = Semantics()

    def __init__(self, http: Http, models: Sequence[Model], wanted: Wanted) -> None:
        http.errors = self.errors
        self._http, self._wanted = http, wanted
        self._model = _chosen(http.url, models, wanted)
        self.url = http.url
        # One model may be listed under several names, or be served under any.
        served = models[0] if len(models) == 1 else self._model
        self.weights = served.root or served.id
        self._adapters = [model.id for model in models if model.parent]
        self._counts: list[Counted] = []  # of the scenario's answers
        self._info = self._connect()

    @classmethod
    @abstractmethod
    def recognises(cls, model: Model) -> bool:
        """Whether it is worth trying. `_connect` has the last word."""

    @abstractmethod
    def _connect(self) -> EngineInfo:
        """Raise `MalformedAnswer` if the server is of another kind."""

    @abstractmethod
    def _encode(self, prompt: str | Chat) -> Tokens | Refusal: ...

    @abstractmethod
    def _decode(self, span: Tokens) -> str | Refusal: ...

    @abstractmethod
    def _answer(self, number: int, request: Request, on_chunk: OnChunk) -> Outcome: ...

    def _described(self, *features: Feature, speculates: bool, **more: Any) -> Description:
        metrics = self._http.peek("/metrics")
        births = re.findall(r"(?m)^(?:process_start_time|\S+_created).*", metrics)
        return Description(
            info=self._info,
            features=frozenset({"steps", *features}),
            speculates=speculates,
            semantics=self.semantics,
            instance=f"{zlib.crc32(min(births).encode()):08x}" if births else "",
            **more,
        )

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        given = [Chat(tuple(prompt)) if isinstance(prompt, list) else prompt for prompt in prompts]
        return self._each(self._encode, given)

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        texts = self._each(self._decode, spans)
        return ["\ufffd" if isinstance(text, Refusal) else text for text in texts]

    def run(self, scenario: Scenario) -> Trace:
        self._counts = []
        events = play(scenario, self._complete, self._http.concurrency)
        columns = zip(*map(msgspec.structs.astuple, self._counts), strict=True)
        totals = (None if None in column else sum(column) for column in columns)
        return (*events, Counted(**dict(zip(Counted.__struct_fields__, totals, strict=False))))

    def activity(self) -> list[str]:
        """What changes with each request. Empty if it shows nothing."""
        counters = re.findall(r"(?m)^\S+tokens_total\b.*", self._http.peek("/metrics"))
        return sorted(counters) or re.findall(r'"id_task": ?\d+', self._http.peek("/slots"))

    def close(self) -> None:
        self._http.close()

    def _complete(self, number: int, request: Request, on_chunk: OnChunk = bool) -> Outcome:
        if request.logprobs_mode != "raw_logprobs":
            return Refused(number, "a server keeps the logprobs_mode that it started with")
        if lacking := sorted(fields_set(request) - self.takes):
            return Refused(number, f"{self.semantics.name} has no {lacking[0]}")
        try:
            return self._http.patiently(lambda: self._answer(number, request, on_chunk))
        except MalformedAnswer as error:
            return Malformed(number, str(error))

    def _ensure_adapter(self, option: str) -> None:
        if (adapter := self._wanted.adapter) and adapter not in self._adapters:
            names = ", ".join(self._adapters)
            raise UsageError(
                f"{self._http.url} has no adapter {adapter!r}: give --lora "
                + (f"one of {names}" if names else f"a name from its {option}")
            )

    def _each(self, call: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        try:
            return self._http.each(call, items)
        except MalformedAnswer as error:
            raise EngineCrash(str(error)) from None


def _chosen(url: str, models: Sequence[Model], wanted: Wanted) -> Model:
    """Asking for another than the user means would make some servers load it."""
    listed = [model for model in models if not model.parent] or models
    names = ", ".join(model.id for model in listed[:20])
    if wanted.model:
        # Some take names that they do not list, such as one without its tag.
        only = listed[0] if len(listed) == 1 else Model("", listed[0].owned_by)
        unlisted = msgspec.structs.replace(only, id=wanted.model)
        return next((model for model in models if model.id == wanted.model), unlisted)
    # vLLM lists one model under each of its names.
    if len({model.root or model.id for model in listed}) > 1:
        raise UsageError(
            f"{url} has several models: give --candidate-model or --reference-model one of {names}"
        )
    return listed[0]
