"""What holds for every answer, whatever the model would have said."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from .._model.kinds import Kind
from .._model.requests import Completion, Request, Tokens, scored_prompt, token_limit, unscored
from .._model.scenario import MISSING, Finished
from .._model.scores import ROUNDING, Scores, common_prefix, listed
from .._model.side import Feature
from . import messages
from .gaps import own_scores
from .grammar import first_token_outside
from .id_logprobs import missing_ids
from .mismatches import EARLY, LATE, Mismatch, Tolerances, in_the_prompt
from .text import is_decoded

_SHOWN_CHARACTERS = 60
# Logprobs that were rounded to 16 bits add up to a little more than 1.
_MOST_PROBABILITY = 1.02


@dataclass(frozen=True)
class Invariants:
    tolerances: Tolerances
    context: int
    listed_logprobs: int  # how many the reference returns
    features: frozenset[Feature] = frozenset()

    def faults(self, request: Request, answer: Completion) -> Iterator[Mismatch]:
        """These are wrong in any engine."""
        count, limit = len(answer.tokens), token_limit(request, self.context)
        if answer.logprobs is not None and len(answer.logprobs) != count:
            message = f"{count} tokens came with {len(answer.logprobs)} positions of logprobs"
            yield Mismatch(Kind.WRONG_NUMBER_OF_LOGPROBS, None, message)
        elif (own := own_scores(answer)) is not None:
            yield from self._wrong_rank(answer, own)
        # Engines differ by a token in where their context ends.
        may_end = _may_stop(request) or request.repetition_detection
        if count != limit and not may_end and len(request.prompt) + limit < self.context:
            yield _wrong_ending(f"asked for {limit} tokens, and got {count}", count > limit)

    def breaches(
        self, request: Request, finished: Finished, readings: Sequence[str]
    ) -> Iterator[Mismatch]:
        """These are wrong unless the reference shows that its engine has other conventions."""
        answer = finished.completion
        yield from self._ending(request, answer)
        if not finished.is_without_logprobs:
            yield from self._logprobs(request, answer)
        yield from missing_ids(request, finished)
        if request.allowed_token_ids:
            outside = ~np.isin(answer.tokens, request.allowed_token_ids)
            for position in np.flatnonzero(outside)[:1].tolist():
                token = self.tolerances.name(answer.tokens[position])
                yield Mismatch(Kind.WRONG_TOKEN, position, f"{token} is not in allowed_token_ids")
        # A simpler engine does not say whether its grammars wait for the end of the reasoning.
        if "steps" in self.features:
            pieces, waits = self.tolerances.pieces, "reasoning" in self.features
            if (position := first_token_outside(request, answer, pieces, waits)) is not None:
                message = f"{answer.text[:_SHOWN_CHARACTERS]!r} does not keep to the regex"
                yield Mismatch(Kind.WRONG_TOKEN, position, message)
        if finished.message is not None:
            yield from messages.breaches(request, answer, finished.message, readings)
        elif readings and not is_decoded(request, answer, readings, self.tolerances.pieces):
            start = max(common_prefix([*map(ord, answer.text)], [*map(ord, readings[0])]) - 10, 0)
            given, decoded = (t[start:][:_SHOWN_CHARACTERS] for t in (answer.text, readings[0]))
            message = f"the text has {given!r} where the tokens say {decoded!r}"
            yield Mismatch(Kind.WRONG_TEXT, None, message)
        if request.prompt_logprobs and request.n == 1:
            yield from self._prompt_logprobs(request, finished.prompt_scores)
        for field, message in finished.contradictions.items():
            kind = Kind.MISSING_FIELD if field.endswith(MISSING) else Kind.WRONG_FIELD
            yield Mismatch(kind, None, message, variant=field.removesuffix(MISSING))

    def _ending(self, request: Request, answer: Completion) -> Iterator[Mismatch]:
        count, limit = len(answer.tokens), token_limit(request, self.context)
        reason = answer.finish_reason
        repeated = first_repetition(request, answer.tokens)
        reasons = ["length", *["stop"] * _may_stop(request), *["repetition"] * (repeated == count)]
        if reason not in reasons:
            message = f"the finish reason is {reason!r} after {count} of {limit} tokens"
            yield Mismatch(Kind.WRONG_FINISH_REASON, None, message)
        stops = [n for n, token in enumerate(answer.tokens) if token in request.stop_token_ids]
        other_stops = not request.ignore_eos or request.stop or request.regex
        if stops and stops[-1] >= request.min_tokens and stops != [count - 1]:
            token = self.tolerances.name(answer.tokens[stops[0]])
            message = f"the request ran on past its stop {token}"
            yield _wrong_ending(message, is_late=True)._replace(position=stops[0] + 1)
        elif repeated and repeated < count:
            message = f"the request ran on past a repetition that was whole after {repeated} tokens"
            yield _wrong_ending(message, is_late=True)._replace(position=repeated)
        elif count > limit or (reason == "length" and count < limit):
            message = f"the limit is {limit} tokens, and it ended after {count} ({reason})"
            yield _wrong_ending(message, count > limit)
        elif count < min(request.min_tokens, limit) and not request.stop:
            # Engines differ in whether it holds back a stop string.
            message = f"min_tokens is {request.min_tokens}, and it ended after {count}"
            yield _wrong_ending(message, is_late=False)
        elif reason == "stop" and not stops and _may_stop(request) and not other_stops:
            yield _wrong_ending("the request stopped without a stop token", is_late=False)

    def _logprobs(self, request: Request, answer: Completion) -> Iterator[Mismatch]:
        scores = answer.logprobs
        if scores is None:
            if request.logprobs:
                message = f"asked for {request.logprobs} logprobs a token, and got none"
                yield Mismatch(Kind.MISSING_LOGPROBS, None, message)
            return
        if not request.logprobs or not 0 < len(scores) == len(answer.tokens):
            return
        wanted = min(request.logprobs, self.listed_logprobs or request.logprobs)
        if listed(scores) < wanted:
            counts = (scores.ids >= 0).sum(axis=1)
            message = f"asked for {request.logprobs} logprobs a token, and got {counts.min()}"
            yield Mismatch(Kind.MISSING_LOGPROBS, int(counts.argmin()), message)
            return
        for variant, message, where in _misshapen(request, answer, scores):
            for position in np.flatnonzero(where)[:1].tolist():
                yield Mismatch(Kind.MALFORMED_LOGPROBS, position, message, variant=variant)

    def _prompt_logprobs(self, request: Request, scores: Scores | None) -> Iterator[Mismatch]:
        tokens = scored_prompt(request)
        if scores is None or len(scores) != len(tokens):
            given = 0 if scores is None else len(scores) + unscored(request)
            message = f"a prompt of length {len(request.prompt)} got logprobs for {given} tokens"
            has_more = given > len(request.prompt)
            kind = Kind.SURPLUS_PROMPT_LOGPROBS if has_more else Kind.MISSING_PROMPT_LOGPROBS
            yield Mismatch(kind, None, message)
            return
        as_output = Completion(tokens=tokens, finish_reason="length", logprobs=scores)
        asked = msgspec.structs.replace(request, logprobs=request.prompt_logprobs)
        for kind, position, message, *_ in self._logprobs(asked, as_output):
            yield in_the_prompt(request, Mismatch(kind, position, message))

    def _wrong_rank(self, answer: Completion, own: Scores) -> Iterator[Mismatch]:
        """A rank must fit the engine's own values, which takes no tolerance."""
        least = 1 + (own.values > own.chosen[:, None]).sum(axis=1)
        not_below = own.values >= own.chosen[:, None]
        most = np.where(not_below[:, -1], np.inf, not_below.sum(axis=1))
        wrong = (own.ranks != 0) & ((own.ranks < least) | (own.ranks > most))
        for position in np.flatnonzero(wrong & ~np.isnan(own.chosen))[:1].tolist():
            yield Mismatch(
                Kind.WRONG_RANK,
                position,
                f"{self.tolerances.name(answer.tokens[position])} has rank {own.ranks[position]}, "
                f"but its logprob puts it at {least[position]}",
            )


def first_repetition(request: Request, tokens: Tokens) -> int | None:
    """How many tokens it takes until `repetition_detection` ends the request."""
    if not (wanted := request.repetition_detection):
        return None
    times, sizes = wanted["min_count"], range(1, wanted["max_pattern_size"] + 1)
    for end in range(max(request.min_tokens, 1), len(tokens) + 1):
        if any(tokens[:end][-size * times :] == tokens[:end][-size:] * times for size in sizes):
            return end
    return None


def _wrong_ending(message: str, is_late: bool) -> Mismatch:
    return Mismatch(Kind.WRONG_ENDING, None, message, variant=LATE if is_late else EARLY)


def _may_stop(request: Request) -> bool:
    return bool(not request.ignore_eos or request.stop_token_ids or request.stop or request.regex)


def _misshapen(
    request: Request, answer: Completion, scores: Scores
) -> Iterator[tuple[str, str, Any]]:
    real = scores.ids >= 0
    yield "absent", "the emitted token has no logprob", np.isnan(scores.chosen)
    yield "nan", "a logprob is NaN or infinitely large", ~(scores.values < np.inf).all(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        yield "order", "the list is not in order", (np.diff(scores.values, axis=1) > 0).any(axis=1)
        ordered = np.sort(scores.ids, axis=1)
        twice = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
        yield "twice", "a token is listed twice", twice.any(axis=1)
        own_entry = scores.ids == np.array(answer.tokens)[:, None]
        differs = np.abs(scores.values - scores.chosen[:, None]) > ROUNDING
        yield "twice", "the emitted token has two logprobs", (own_entry & differs).any(axis=1)
        last = np.where(real, scores.values, np.inf).min(axis=1)
        left_out = ~own_entry.any(axis=1) & (scores.chosen > last + ROUNDING)
        yield "unlisted", "the emitted token beats a listed one and is not listed", left_out
        if request.logprobs_mode.endswith("logprobs"):
            total = (np.exp(scores.values) * real).sum(axis=1)
            yield "sum", "the probabilities add up to more than 1", total > _MOST_PROBABILITY
