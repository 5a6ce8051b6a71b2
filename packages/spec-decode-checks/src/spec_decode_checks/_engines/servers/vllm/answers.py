"""What `vllm serve` answers, and whether an answer agrees with itself."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from ...._model.requests import Completion, Message, Request, Tokens, unscored
from ...._model.scenario import MISSING, Finished
from ...._model.scores import ROUNDING, Scores
from ...answers import MalformedAnswer, choices_of
from ...offline.vllm.params import stop_reasons, verified_steps

ID_PREFIX = "token_id:"
_ONE = msgspec.Meta(min_length=1, max_length=1)


class Version(msgspec.Struct):
    version: str


class Tokenized(msgspec.Struct):
    tokens: Tokens


class Detokenized(msgspec.Struct):
    prompt: str


class _Entry(msgspec.Struct):
    logprob: float


_PromptLogprobs = list[dict[int, _Entry | float] | None]


class _ScoredChoice(msgspec.Struct):
    prompt_logprobs: _PromptLogprobs


class Scored(msgspec.Struct):
    choices: Annotated[list[_ScoredChoice], _ONE]

    def scores(self, prompt: Tokens, tokens: Tokens, top: int) -> Scores:
        return _prompt_scores(tokens, self.choices[0].prompt_logprobs[len(prompt) :], top)


class Logprobs(msgspec.Struct):
    top_logprobs: list[dict[str, float] | None]
    token_logprobs: list[float | None] | None = None
    tokens: list[str] | None = None
    text_offset: list[int] | None = None


class Choice(msgspec.Struct):
    token_ids: Tokens
    text: str
    finish_reason: str
    logprobs: Logprobs | None = None
    index: int | None = None
    stop_reason: int | str | None = None
    prompt_token_ids: Tokens | None = None
    prompt_logprobs: _PromptLogprobs | None = None


class _Drafts(msgspec.Struct):
    per_step_drafted: list[int] | None = None
    per_step_verified: list[int] | None = None
    per_step_accepted: list[int] | None = None


class Metrics(msgspec.Struct):
    speculative_decoding: _Drafts | None = None


class Completed(msgspec.Struct):
    choices: list[Choice]
    usage: dict[str, Any] | None = None
    metrics: Metrics | None = None

    def outcome(self, number: int, request: Request, message: Message | None = None) -> Finished:
        drafts = self.metrics and self.metrics.speculative_decoding
        try:
            answers = [
                Completion(
                    tokens=choice.token_ids,
                    text=choice.text,
                    finish_reason=choice.finish_reason,
                    logprobs=_scores(choice, request.logprobs),
                    drafts=() if index else verified_steps(lambda n: getattr(drafts, n, None)),
                )
                for index, choice in enumerate(self.choices)
            ]
            first, *others = choices_of(request, answers)
            top, rows = request.prompt_logprobs, self.choices[0].prompt_logprobs
            scores = None
            if top and rows is not None:
                skip = unscored(request)
                scores = _prompt_scores(request.prompt[skip:], rows[skip:], top)
        except (ValueError, OverflowError) as error:
            raise MalformedAnswer(f"the logprobs or draft counts are bad: {error}") from None
        contradictions = dict(self._contradictions(request))
        usage = self.usage or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        if cached and cached >= len(request.prompt):
            said = f"{cached} tokens came from the cache, of a prompt of {len(request.prompt)}"
            contradictions["cached_tokens"] = said
        if message is not None and request.n == 1:
            count = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            message = msgspec.structs.replace(message, reasoning_tokens=count)
        return Finished(
            number, first, contradictions, tuple(others), scores, message, cached_tokens=cached
        )

    def _contradictions(self, request: Request) -> Iterator[tuple[str, str]]:
        usage, prompt = self.usage or {}, request.prompt
        generated = sum(len(choice.token_ids) for choice in self.choices)
        totals = {
            "usage.prompt_tokens": (usage.get("prompt_tokens"), len(prompt)),
            "usage.completion_tokens": (usage.get("completion_tokens"), generated),
            "usage.total_tokens": (usage.get("total_tokens"), len(prompt) + generated),
        }
        for index, choice in enumerate(self.choices):
            for field, (given, wanted) in (_repeated(request, index, choice) | totals).items():
                if given is None and wanted is not None:
                    yield field + MISSING, f"the answer has no {field}"
                elif given != wanted:
                    yield field, _difference(field, given, wanted)


def _repeated(request: Request, index: int, choice: Choice) -> dict[str, tuple[Any, Any]]:
    """Each field as it is given, and as the rest of the answer says that it should be."""
    repeated: dict[str, tuple[Any, Any]] = {
        "index": (choice.index, index),
        "prompt_token_ids": (choice.prompt_token_ids, request.prompt),
    }
    reasons = stop_reasons(request, choice.token_ids, choice.finish_reason)
    if choice.stop_reason not in reasons:
        repeated["stop_reason"] = choice.stop_reason, reasons[0]
    # A chat's logprobs repeat nothing.
    if request.logprobs and choice.logprobs is not None and request.chat is None:
        repeated |= _repeated_logprobs(choice.token_ids, choice.logprobs)
    return repeated


def _prompt_scores(tokens: Tokens, rows: _PromptLogprobs, top: int) -> Scores:
    values = [
        {token: e.logprob if isinstance(e, _Entry) else e for token, e in (row or {}).items()}
        for row in rows
    ]
    return Scores.from_mappings(tokens, values, top)


def _scores(choice: Choice, top: int | None) -> Scores | None:
    if not top or choice.logprobs is None:
        return None
    rows = [
        {int(name.removeprefix(ID_PREFIX)): value for name, value in (row or {}).items()}
        for row in choice.logprobs.top_logprobs
    ]
    return Scores.from_mappings(choice.token_ids, rows, top)


def _repeated_logprobs(tokens: Tokens, logprobs: Logprobs) -> dict[str, tuple[Any, Any]]:
    names = [f"{ID_PREFIX}{token}" for token in tokens]
    rows = zip(names, logprobs.top_logprobs, strict=False)
    listed = [(row or {}).get(name) for name, row in rows]
    given = logprobs.token_logprobs
    if given is not None and len(given) == len(listed):
        given = [b if _agree(a, b) else a for a, b in zip(given, listed, strict=True)]
    # vLLM counts characters in the names that it returns.
    offsets = [*itertools.accumulate(map(len, names), initial=0)][:-1]
    return {
        "logprobs.tokens": (logprobs.tokens, names),
        "logprobs.token_logprobs": (given, listed),
        "logprobs.text_offset": (logprobs.text_offset, offsets),
    }


def _agree(one: float | None, other: float | None) -> bool:
    return one == other or (one is not None and other is not None and abs(one - other) <= ROUNDING)


def _difference(field: str, given: Any, wanted: Any) -> str:
    if isinstance(wanted, list | tuple):
        if len(given) != len(wanted):
            return f"{field} has {len(given)} entries, and the rest of the answer {len(wanted)}"
        at = next(n for n, (a, b) in enumerate(zip(given, wanted, strict=True)) if a != b)
        field, given, wanted = f"{field}[{at}]", given[at], wanted[at]
    return f"{field} is {given!r}, and the rest of the answer says {wanted!r}"
