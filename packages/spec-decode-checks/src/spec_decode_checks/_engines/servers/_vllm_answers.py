"""What `vllm serve` answers, and whether an answer agrees with itself."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from ..._model.requests import Completion, Request, Tokens
from ..._model.scenario import MISSING, Finished, Outcome
from ..._model.scores import ROUNDING, Scores
from ..answers import MalformedAnswer, outcome_of
from ..vllm_params import verified_steps

_ID_PREFIX = "token_id:"
_ONE = msgspec.Meta(min_length=1, max_length=1)


class Model(msgspec.Struct):
    id: str
    max_model_len: int
    root: str | None = None


class Models(msgspec.Struct):
    data: Annotated[list[Model], msgspec.Meta(min_length=1)]


class Version(msgspec.Struct):
    version: str


class Tokenized(msgspec.Struct):
    tokens: Tokens


class Detokenized(msgspec.Struct):
    prompt: str


class _Entry(msgspec.Struct):
    logprob: float


class _ScoredChoice(msgspec.Struct):
    prompt_logprobs: list[dict[int, _Entry] | None]


class Scored(msgspec.Struct):
    choices: Annotated[list[_ScoredChoice], _ONE]

    def scores(self, prompt: Tokens, tokens: Tokens, top: int) -> Scores:
        rows = self.choices[0].prompt_logprobs[len(prompt) :]
        values = [{token: entry.logprob for token, entry in (row or {}).items()} for row in rows]
        return Scores.from_mappings(tokens, values, top)


class _Logprobs(msgspec.Struct):
    top_logprobs: list[dict[str, float] | None]
    token_logprobs: list[float | None] | None = None
    tokens: list[str] | None = None
    text_offset: list[int] | None = None


class _Choice(msgspec.Struct):
    token_ids: Tokens
    text: str
    finish_reason: str
    logprobs: _Logprobs | None = None
    index: int | None = None
    stop_reason: int | str | None = None
    prompt_token_ids: Tokens | None = None


class _Drafts(msgspec.Struct):
    per_step_drafted: list[int] | None = None
    per_step_verified: list[int] | None = None
    per_step_accepted: list[int] | None = None


class _Metrics(msgspec.Struct):
    speculative_decoding: _Drafts | None = None


class Completed(msgspec.Struct):
    choices: Annotated[list[_Choice], _ONE]
    usage: dict[str, Any] | None = None
    metrics: _Metrics | None = None

    def outcome(self, number: int, request: Request) -> Outcome:
        choice = self.choices[0]
        drafts = self.metrics and self.metrics.speculative_decoding
        try:
            completion = Completion(
                tokens=choice.token_ids,
                text=choice.text,
                finish_reason=choice.finish_reason,
                logprobs=_scores(choice, request.logprobs),
                drafts=verified_steps(lambda name: getattr(drafts, name, None)),
            )
        except (ValueError, OverflowError) as error:
            raise MalformedAnswer(f"the logprobs or draft counts are bad: {error}") from None
        outcome = outcome_of(number, completion)
        if not isinstance(outcome, Finished):
            return outcome
        return Finished(number, outcome.completion, dict(self._contradictions(request)))

    def _contradictions(self, request: Request) -> Iterator[tuple[str, str]]:
        choice, usage = self.choices[0], self.usage or {}
        prompt, tokens = request.prompt, choice.token_ids
        repeated: dict[str, tuple[Any, Any]] = {
            "index": (choice.index, 0),
            "prompt_token_ids": (choice.prompt_token_ids, prompt),
            "usage.prompt_tokens": (usage.get("prompt_tokens"), len(prompt)),
            "usage.completion_tokens": (usage.get("completion_tokens"), len(tokens)),
            "usage.total_tokens": (usage.get("total_tokens"), len(prompt) + len(tokens)),
        }
        if choice.stop_reason not in _stop_reasons(request, choice):
            repeated["stop_reason"] = choice.stop_reason, _stop_reasons(request, choice)[0]
        if request.logprobs and (logprobs := choice.logprobs) is not None:
            repeated |= _repeated_logprobs(tokens, logprobs)
        for field, (given, wanted) in repeated.items():
            if given is None and wanted is not None:
                yield field + MISSING, f"the answer has no {field}"
            elif given != wanted:
                yield field, _difference(field, given, wanted)


def _scores(choice: _Choice, top: int | None) -> Scores | None:
    if not top or choice.logprobs is None:
        return None
    rows = [
        {int(name.removeprefix(_ID_PREFIX)): value for name, value in (row or {}).items()}
        for row in choice.logprobs.top_logprobs
    ]
    return Scores.from_mappings(choice.token_ids, rows, top)


def _stop_reasons(request: Request, choice: _Choice) -> list[int | str | None]:
    if choice.finish_reason != "stop":
        return [None]
    at_token = [token for token in choice.token_ids[-1:] if token in request.stop_token_ids]
    at_eos = [None] if not request.ignore_eos or request.regex else []
    return [*at_token, *request.stop, *at_eos] or [None]


def _repeated_logprobs(tokens: Tokens, logprobs: _Logprobs) -> dict[str, tuple[Any, Any]]:
    names = [f"{_ID_PREFIX}{token}" for token in tokens]
    rows = zip(names, logprobs.top_logprobs, strict=False)
    listed = [(row or {}).get(name) for name, row in rows]
    given = logprobs.token_logprobs
    if given is not None and len(given) == len(listed):
        given = [b if _agree(a, b) else a for a, b in zip(given, listed, strict=True)]
    # vLLM counts characters in the names that it returns.
    offsets = [sum(map(len, names[:n])) for n in range(len(names))]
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
