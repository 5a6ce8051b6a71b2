"""What an OpenAI-compatible /v1/completions answers. All but the text and its ending may lack."""

from collections.abc import Iterator, Sequence

import msgspec

from ...._model.requests import Completion
from ...._model.scenario import Finished
from ...._model.text_only import TextToken, TokenizedText, as_tokens
from ...answers import MalformedAnswer, text_of

_REASONS = {"eos_token": "stop", "stop_sequence": "stop"}  # TGI's


class _Entry(msgspec.Struct):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: "list[_Entry] | None" = None


class _Logprobs(msgspec.Struct):
    """In the shape of completions, or in that of chats."""

    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None
    content: list[_Entry] | None = None

    def pieces(self) -> Iterator[TextToken]:
        for entry in self.content or ():
            # Of two tokens with one text, the likelier stays.
            given = (
                (alternative.logprob, alternative.token) for alternative in entry.top_logprobs or ()
            )
            alternatives = sorted(
                (v, text) for v, text in given if v is not None and text is not None
            )
            yield _piece(entry.token, entry.logprob, {text: value for value, text in alternatives})
        values, rows = iter(self.token_logprobs or ()), (r or {} for r in self.top_logprobs or ())
        for text in self.tokens or ():
            yield _piece(text, next(values, None), next(rows, {}))


class _TensorRtDrafts(msgspec.Struct):
    total_draft_tokens: int = 0
    total_accepted_draft_tokens: int = 0


class _Choice(msgspec.Struct):
    text: str | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    speculative_decoding: _TensorRtDrafts | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _LlamaCppDrafts(msgspec.Struct):
    draft_n: int = 0
    draft_n_accepted: int = 0


class _LmStudioDrafts(msgspec.Struct):
    total_draft_tokens_count: int = 0
    accepted_draft_tokens_count: int = 0


class Part(msgspec.Struct):
    """A whole answer, or one event of a stream."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _LlamaCppDrafts | None = None
    stats: _LmStudioDrafts | None = None

    @property
    def text(self) -> str:
        return "".join(choice.text or "" for choice in self.choices or ())


def finished(number: int, parts: Sequence[Part]) -> Finished:
    choices = [choice for part in parts for choice in part.choices or ()]
    if any(len(part.choices or ()) > 1 for part in parts):
        raise MalformedAnswer("asked for 1 choice, and got several")
    if not (reasons := [choice.finish_reason for choice in choices if choice.finish_reason]):
        raise MalformedAnswer("the answer has no finish reason")
    if all(choice.text is None for choice in choices):
        raise MalformedAnswer("the answer has no text")
    text = text_of("".join(part.text for part in parts))
    pieces = tuple(p for choice in choices if choice.logprobs for p in choice.logprobs.pieces())
    usage = usage_in(parts)
    counts = (c for part in reversed(parts) for c in _draft_totals(part) if c and c[0])
    completion = Completion(
        tokens=as_tokens(text),
        text=text,
        finish_reason=text_of(_REASONS.get(reasons[-1], reasons[-1])),
        drafts=tuple(counts)[:1],
    )
    tokenized = TokenizedText(usage.prompt_tokens, usage.completion_tokens, pieces)
    return Finished(number, completion, tokenized=tokenized)


def usage_in(parts: Sequence[Part]) -> _Usage:
    """Ollama sends zeros until the last."""
    given = (part.usage for part in reversed(parts) if part.usage and part.usage.prompt_tokens)
    return next(given, _Usage())


def _draft_totals(part: Part) -> Iterator[tuple[int, int]]:
    """The protocol has none, so each server has its own fields."""
    given = (part.timings, part.stats, *(c.speculative_decoding for c in part.choices or ()))
    return ((*msgspec.structs.astuple(totals),) for totals in given if totals is not None)


def _piece(text: str | None, logprob: float | None, top: dict[str, float]) -> TextToken:
    return TextToken(text_of(text or ""), logprob, {text_of(t): value for t, value in top.items()})
