"""The events of a stream, or the answer to a chat, put together into one plain completion."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from ...._model.requests import Message, Request, Tokens
from ...._model.scenario import Finished
from ...answers import MalformedAnswer, text_of, uneven_chunk
from .answers import Choice, Completed, Logprobs, Metrics


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(msgspec.Struct):
    function: _Function | None = None
    index: int | None = None


class _Said(msgspec.Struct):
    reasoning: str | None = None
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(msgspec.Struct):
    token: str
    logprob: float
    top_logprobs: "list[_Token]" = []


class _Logprobs(Logprobs):
    top_logprobs: list[dict[str, float] | None] = msgspec.field(default_factory=list)
    content: list[_Token] | None = None  # a chat's, in place of all the others

    @property
    def rows(self) -> list[dict[str, float] | None]:
        return self.top_logprobs or [
            {entry.token: entry.logprob for entry in (*position.top_logprobs, position)}
            for position in self.content or ()
        ]


class _Piece(msgspec.Struct):
    index: int
    token_ids: Tokens | None = None
    text: str = ""
    message: _Said | None = None
    delta: _Said | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    prompt_token_ids: Tokens | None = None


class Part(msgspec.Struct):
    choices: list[_Piece]
    prompt_token_ids: Tokens | None = None
    usage: dict[str, Any] | None = None
    metrics: Metrics | None = None


class Gathered:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._pieces: defaultdict[int, list[_Piece]] = defaultdict(list)
        self._whole = Completed([])
        self._prompt: Tokens | None = None
        self._contradictions: dict[str, str] = {}

    def add(self, part: Part) -> int:
        """Return how many tokens are new."""
        self._whole.usage = part.usage or self._whole.usage
        self._whole.metrics = part.metrics or self._whole.metrics
        self._prompt = self._prompt or part.prompt_token_ids
        for piece in part.choices:
            earlier = self._pieces[piece.index]
            if earlier and earlier[-1].finish_reason:
                self._contradictions["chunks"] = "a chunk came after the finish reason"
            rows = piece.logprobs.rows if piece.logprobs else ()
            self._contradictions |= uneven_chunk(self._request, _size(piece), len(rows))
            earlier.append(piece)
        return sum(map(_size, part.choices))

    def outcome(self, number: int, longest_block: int = 0) -> Finished:
        choices = [self._pieces[index] for index in sorted(self._pieces)]
        self._whole.choices = list(map(self._choice, choices))
        first = choices[0] if choices else []
        message = None if self._request.chat is None else _message(first)
        finished = self._whole.outcome(number, self._request, message)
        sizes = tuple(filter(None, map(_size, first)))
        # A chunk is one step, unless the server fell behind and sent several as one.
        is_stepwise = sizes and max(sizes) <= longest_block and not self._request.stream_interval
        blocks = sizes if is_stepwise else None
        return msgspec.structs.replace(
            finished,
            completion=msgspec.structs.replace(finished.completion, blocks=blocks),
            contradictions=finished.contradictions | self._contradictions,
        )

    def _choice(self, pieces: Sequence[_Piece]) -> Choice:
        if (last := next((piece for piece in pieces if piece.finish_reason), None)) is None:
            raise MalformedAnswer("the answer has no finish reason")
        given = [piece.logprobs for piece in pieces if piece.logprobs is not None]

        def column(name: str) -> list[Any]:
            return [value for logprobs in given for value in getattr(logprobs, name) or ()]

        names = ("rows", "token_logprobs", "tokens", "text_offset")
        return Choice(
            token_ids=tuple(itertools.chain(*(piece.token_ids or () for piece in pieces))),
            text="".join(piece.text for piece in pieces),
            finish_reason="stop"
            if last.finish_reason == "tool_calls"
            else last.finish_reason or "",
            logprobs=Logprobs(*map(column, names)) if given else None,
            index=last.index,
            stop_reason=last.stop_reason,
            prompt_token_ids=self._prompt or pieces[0].prompt_token_ids,
        )


def _size(piece: _Piece) -> int:
    return len(piece.token_ids or ())


def _message(pieces: Sequence[_Piece]) -> Message:
    said = [words for piece in pieces if (words := piece.message or piece.delta)]
    functions = defaultdict(list)
    for words in said:
        for place, call in enumerate(words.tool_calls or ()):
            functions[place if call.index is None else call.index].append(call.function)

    def whole(parts: Sequence[object], field: str) -> str:
        return text_of("".join(getattr(part, field, None) or "" for part in parts))

    calls = tuple((whole(parts, "name"), whole(parts, "arguments")) for parts in functions.values())
    return Message(whole(said, "reasoning"), whole(said, "content"), calls)
