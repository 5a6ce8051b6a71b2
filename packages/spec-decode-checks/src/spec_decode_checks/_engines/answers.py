"""What an engine hands over, turned into plain data or into the reason why it cannot be."""

import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._model.requests import Completion, Refusal, Request, Tokens
from .._model.scenario import Finished, Malformed, Outcome, Refused
from .._model.scores import IMPOSSIBLE, Scores

_Value = TypeVar("_Value")

_LARGEST_ID = 2**31 - 1


class MalformedAnswer(Exception):
    pass


def outcome_of(number: int, answer: object) -> Outcome:
    if isinstance(answer, Refusal):
        return Refused(number, str(answer.reason))
    try:
        return Finished(number, completion_of(answer))
    except MalformedAnswer as error:
        return Malformed(number, str(error))


def choices_of(request: Request, answers: Sequence[Completion]) -> tuple[Completion, ...]:
    if len(answers) != request.n:
        raise MalformedAnswer(f"asked for {request.n} choices, and got {len(answers)}")
    return tuple(map(completion_of, answers))


def uneven_chunk(request: Request, tokens: int, logprobs: int) -> dict[str, str]:
    """As a contradiction of the whole answer, if it is one."""
    message = f"a chunk of {tokens} tokens came with {logprobs} positions of logprobs"
    return {"chunks": message} if request.logprobs and tokens != logprobs else {}


def one_each(answers: object, count: int) -> list[Any]:
    if not isinstance(answers, Iterable):
        raise MalformedAnswer(f"the engine returned {reprlib.repr(answers)} in place of a list")
    if len(listed := list(answers)) != count:
        raise MalformedAnswer(f"the engine returned {len(listed)} answers for {count} requests")
    return listed


def tokens_of(given: object) -> Tokens:
    tokens = _read("the tokens are", given, lambda ids: tuple(map(operator.index, ids)))
    if unreal := [token for token in tokens if not 0 <= token <= _LARGEST_ID]:
        raise MalformedAnswer(f"{unreal[0]} is no token id")
    return tokens


def text_of(given: object, what: str = "the text") -> str:
    if not isinstance(given, str):
        raise MalformedAnswer(f"{what} is {reprlib.repr(given)}")
    # A lone surrogate could not be saved.
    return given.encode(errors="replace").decode()


def scores_of(given: object) -> Scores:
    if not isinstance(given, Scores):
        raise MalformedAnswer(f"the logprobs are {reprlib.repr(given)}")
    ids, ranks = (
        _read("the logprobs hold", array, lambda a: np.asarray(a, np.int32))
        for array in (given.ids, given.ranks)
    )
    values, chosen = (
        _read("the logprobs hold", a, lambda a: np.maximum(np.asarray(a, np.float32), IMPOSSIBLE))
        for a in (given.values, given.chosen)
    )
    rows = ids.shape[:1]
    if ids.ndim != 2 or (values.shape, chosen.shape, ranks.shape) != (ids.shape, rows, rows):
        shapes = ", ".join(str(array.shape) for array in (ids, values, chosen, ranks))
        raise MalformedAnswer(f"the logprobs' arrays have the shapes {shapes}")
    return Scores(ids, values, chosen, ranks)


def completion_of(answer: object) -> Completion:
    if not isinstance(answer, Completion):
        raise MalformedAnswer(f"the answer is {reprlib.repr(answer)}")
    tokens, index = tokens_of(answer.tokens), operator.index
    blocks = _read("the blocks are", answer.blocks, lambda sizes: tuple(map(index, sizes or ())))
    return Completion(
        tokens=tokens,
        text=text_of(answer.text),
        finish_reason=text_of(answer.finish_reason, "the finish reason"),
        logprobs=None if answer.logprobs is None else scores_of(answer.logprobs),
        drafts=_read(
            "the drafts are", answer.drafts, lambda d: tuple((index(a), index(b)) for a, b in d)
        ),
        # They only help to aim, so the n-gram estimate replaces any that do not fit.
        blocks=blocks if blocks and min(blocks) > 0 and sum(blocks) == len(tokens) else None,
    )


def _read(what: str, given: Any, convert: Callable[[Any], _Value]) -> _Value:
    try:
        return convert(given)
    except (TypeError, ValueError, OverflowError):
        raise MalformedAnswer(f"{what} {reprlib.repr(given)}") from None
