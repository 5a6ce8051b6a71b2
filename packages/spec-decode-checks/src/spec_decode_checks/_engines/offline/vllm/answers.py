"""One request's outputs from vLLM's `LLMEngine`, gathered step by step."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...._model.requests import Completion, Request, Tokens, scored_prompt, unscored
from ...._model.scenario import Finished, Malformed, Outcome
from ...._model.scores import IMPOSSIBLE, Scores
from ...answers import MalformedAnswer, choices_of, uneven_chunk
from .cache_bound import CacheBound
from .params import stop_reasons, verified_steps
from .routing import Routing


class Expectations(NamedTuple):
    """What an answer's other fields are set against. They last as long as the engine."""

    cache_bound: CacheBound
    decode: Callable[[list[int]], str]
    routing: Routing | None  # if the engine returns its routed experts


@dataclass
class _Choice:
    cache_scope: Hashable
    # Each of a stream's outputs is a part. Otherwise the latest holds everything.
    parts: list[Any] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    length: int = 0

    @property
    def logprobs(self) -> list[Any]:
        return [part.logprobs for part in self.parts if part.logprobs is not None]


class Answer:
    def __init__(self, request: Request, expected: Expectations) -> None:
        self.request, self._expected, self._cache_bound = request, expected, expected.cache_bound
        self.scope_after_the_prompt: Hashable = None
        self._choices: dict[int, _Choice] = {}
        self._prompt_logprobs: Any = None
        self._prompt_id_logprobs: Any = None
        self._last: Any = None
        self._contradictions: dict[str, str] = {}

    @property
    def length(self) -> int:
        return max((choice.length for choice in self._choices.values()), default=0)

    def take(self, result: Any) -> int:
        """Return how many tokens are new."""
        self._prompt_logprobs = result.prompt_logprobs or self._prompt_logprobs
        if (rows := getattr(result, "prompt_token_id_logprobs", None)) is not None:
            self._prompt_id_logprobs = rows
        self._last, total = result, 0
        for output in result.outputs:
            choice = self._choices.setdefault(output.index, _Choice(self.scope_after_the_prompt))
            new = len(output.token_ids)
            if self.request.stream:
                choice.parts.append(output)
                self._contradictions |= uneven_chunk(self.request, new, len(output.logprobs or ()))
            else:
                choice.parts, new = [output], new - choice.length
            if new > 0:
                choice.blocks.append(new)
                # They are cached at once, even if the request is then aborted.
                added = output.token_ids[-new:]
                choice.cache_scope = self._cache_bound.add(choice.cache_scope, added)
            choice.length += new
            total += new
        return total

    def outcome(self, number: int) -> Outcome:
        request, skip = self.request, unscored(self.request)
        choices = [self._choices[n] for n in sorted(self._choices)]
        try:
            first, *others = choices_of(request, [*map(self._completion, choices)])
            scores = None
            if (top := request.prompt_logprobs) and self._prompt_logprobs is not None:
                scores = scores_in(request.prompt[skip:], [self._prompt_logprobs], top, skip)
            id_scores = self._id_scores(first.tokens, choices[0])
            prompt_id_scores = self._prompt_id_scores()
        except MalformedAnswer as error:
            return Malformed(number, str(error))
        most_cached = self._cache_bound.of((request.cache_salt, request.lora), request.prompt)
        return Finished(
            number,
            first,
            self._contradictions | dict(self._repeated(choices, most_cached)),
            tuple(others),
            scores,
            is_without_logprobs=bool(request.logprob_token_ids),
            id_scores=id_scores,
            prompt_id_scores=prompt_id_scores,
            cached_tokens=self._last.num_cached_tokens,
        )

    def _completion(self, choice: _Choice) -> Completion:
        parts, last, request = choice.parts, choice.parts[-1], self.request
        top = None if request.logprob_token_ids else request.logprobs
        tokens = tuple(token for part in parts for token in part.token_ids)
        metrics = getattr(last, "spec_decode_metrics", None)
        return Completion(
            tokens=tokens,
            text="".join(part.text for part in parts),
            finish_reason=last.finish_reason,
            logprobs=scores_in(tokens, choice.logprobs, top) if top and choice.logprobs else None,
            drafts=verified_steps(lambda name: getattr(metrics, name, None)),
            blocks=None if request.stream_interval else tuple(choice.blocks),
        )

    def _id_scores(self, tokens: Tokens, choice: _Choice) -> Scores | None:
        ids = self.request.logprob_token_ids
        return scores_in(tokens, choice.logprobs, len(ids) + 1) if ids and choice.logprobs else None

    def _prompt_id_scores(self) -> Scores | None:
        ids, rows = self.request.prompt_logprob_token_ids, self._prompt_id_logprobs
        if not ids or rows is None:
            return None
        # The first row is of the token after the start.
        skip = unscored(self.request) - 1 - (self.request.prompt_logprob_start or 0)
        given = [dict(zip(ids, row, strict=False)) for row in rows[skip:].tolist()]
        return Scores.from_mappings(scored_prompt(self.request), given, len(ids))

    def _repeated(self, choices: list[_Choice], most_cached: int) -> Iterator[tuple[str, str]]:
        """The fields that disagree with the rest of the answer."""
        request, result = self.request, self._last
        if (cached := result.num_cached_tokens or 0) > most_cached:
            message = f"num_cached_tokens is {cached}, and other requests share {most_cached}"
            yield "num_cached_tokens", message
        if tuple(result.prompt_token_ids or request.prompt) != request.prompt:
            yield "prompt_token_ids", "prompt_token_ids is not the prompt that was sent"
        for choice in choices:
            last, text = choice.parts[-1], "".join(part.text for part in choice.parts)
            tokens = tuple(token for part in choice.parts for token in part.token_ids)
            reason = last.stop_reason
            if reason not in (reasons := stop_reasons(request, tokens, last.finish_reason)):
                yield "stop_reason", f"stop_reason is {reason!r}, and not {reasons[0]!r}"
            elif reason in request.stop and request.include_stop_str_in_output:
                if not text.endswith(reason):
                    yield "text", f"the text {text[-40:]!r} does not end with its stop string"
            elif reason in request.stop and reason in text and not request.min_tokens:
                yield "text", f"the text {text[-40:]!r} holds its stop string {reason!r}"
            # A stop string cuts off tokens whose logprobs are in the sum already.
            if choice.logprobs and reason not in request.stop:
                total = float(scores_in(tokens, choice.logprobs, 1).chosen.sum())
                given = last.cumulative_logprob
                if total > IMPOSSIBLE and not math.isclose(
                    given, total, abs_tol=1e-3, rel_tol=1e-4
                ):
                    message = f"cumulative_logprob is {given:.4f}, and the sum {total:.4f}"
                    yield "cumulative_logprob", message
            # The same tokens stand for any image.
            if (routing := self._expected.routing) and not request.chat:
                read = request.prompt + tokens[:-1]
                if wrong := routing.contradiction(request.lora, read, last.routed_experts):
                    yield "routed_experts", wrong
            for wrong in self._wrong_texts(choice):
                yield "decoded_token", wrong

    def _wrong_texts(self, choice: _Choice) -> Iterator[str]:
        """Engines differ in leading spaces, and in what they make of a part of a character."""
        for token, given in dict.fromkeys(itertools.chain(*map(_texts, choice.logprobs))):
            text = self._expected.decode([token])
            if "\ufffd" not in text and (given is None or given.lstrip() != text.lstrip()):
                yield f"the decoded_token of token {token} is {given!r}, and not {text!r}"


def _texts(given: Any) -> Iterable[tuple[int, str | None]]:
    if isinstance(given, list):
        return [(token, entry.decoded_token) for row in given for token, entry in row.items()]
    return zip(given.token_ids, given.decoded_tokens, strict=False)


def scores_in(tokens: Tokens, parts: list[Any], top: int, skip: int = 0) -> Scores:
    try:
        rows = [row for part in parts for row in _rows(part, skip)]
        return Scores.from_mappings(tokens, [row for row, _ in rows], top, [r for _, r in rows])
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise MalformedAnswer(f"the logprobs cannot be read: {error}") from None


def _rows(given: Any, skip: int) -> Iterator[tuple[dict[int, float], int]]:
    """Each with the rank of the emitted token, which comes first."""
    if isinstance(given, list):
        for row in given[skip:]:
            rank = next((entry.rank for entry in row.values()), 0)
            yield {token: entry.logprob for token, entry in row.items()}, rank
        return
    ids, values, ranks = given.token_ids, given.logprobs, given.ranks
    for a, b in zip(given.start_indices[skip:], given.end_indices[skip:], strict=True):
        yield dict(zip(ids[a:b], values[a:b], strict=True)), ranks[a] if b > a else 0
