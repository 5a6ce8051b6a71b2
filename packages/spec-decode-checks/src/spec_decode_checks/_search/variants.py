"""Plainer and shorter requests that may fail as a given one does."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._findings.failures import Failure
from .._model.case import Case
from .._model.parameters import Boundary
from .._model.requests import BANS, ENDINGS, PARAMETERS, UNSCORED, Request, Tokens, is_deterministic
from .._model.scenario import Submit
from .._model.traits import SHOWING, keeping, parameters_of, with_short_lists
from .replayer import Replayer

_STRETCH = 16
_SUFFIXES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_TARGETED = {*BANS, *ENDINGS}
# With fewer, the request was aimed for just these.
_FEW_PARAMETERS = 2
_TARGETED_POSITIONS = range(1, 7)


def subsets(names: Iterable[str]) -> list[frozenset[str]]:
    """The smallest first: up to two of them, then all but one."""
    given = sorted(names)
    sizes = sorted({0, 1, 2, len(given) - 1} & {*range(len(given))})
    return [frozenset(some) for size in sizes for some in itertools.combinations(given, size)]


def plainer(replayer: Replayer, failure: Failure) -> Iterator[Request]:
    """With a parameter less the output changes, so each is given other chances to go wrong."""
    request = failure.case.request
    names = parameters_of(request) - SHOWING
    if (short := with_short_lists(request)) is not request:
        yield short
    for kept in subsets(names):
        for form in (request, *itertools.islice(_anchored(failure), 1)):
            yield keeping(form, kept | SHOWING)
        yield _with_limit(replayer, keeping(request, kept | SHOWING), _emitted(failure) + _STRETCH)
        if len(names) > _FEW_PARAMETERS and kept & _TARGETED and len(kept) <= _FEW_PARAMETERS:
            yield from _targeted_anew(replayer, keeping(request, kept | SHOWING))


def shorter(replayer: Replayer, failure: Failure) -> Iterator[Request]:
    request, position = failure.case.request, failure.mismatch.position
    if request.max_tokens is None:
        for length in (7 * len(request.prompt) // 8, 64):
            cut = _with_prompt(request, request.prompt[-length:])
            yield _with_limit(replayer, cut, _emitted(failure))
    else:
        ends = (_emitted(failure) // 2, 1, 2, 3, 5, 8) if position is None else ()
        for limit in (*ends, *(() if position is None else range(position + 1, position + 4))):
            if 0 < limit < request.max_tokens:
                yield _with_limit(replayer, request, limit)
        for form in (request, *_anchored(failure)):
            yield form
            yield from (_with_prompt(form, prompt) for prompt in _cut(form.prompt, failure))
    for name in PARAMETERS:
        if isinstance(values := getattr(request, name), tuple):
            yield from (replace(request, **{name: part}) for part in _halves(values))
    if request.allowed_token_ids and failure.result:
        own = set(failure.result.response.tokens) & set(request.allowed_token_ids)
        yield replace(request, allowed_token_ids=tuple(sorted(own)) or request.allowed_token_ids)
    if request.logprobs:
        yield from (replace(request, logprobs=top) for top in (None, 2) if top != request.logprobs)


def with_prompt(case: Case, prompt: Sequence[int]) -> Case:
    return case.with_failing_request(_with_prompt(case.request, tuple(prompt)))


def _with_prompt(request: Request, prompt: Tokens) -> Request:
    """A chat is sent as its messages, and the reference must be able to score what it reads."""
    least = 1 if is_deterministic(request) else UNSCORED
    if request.prompt_logprobs or request.prompt_logprob_start:
        least = max(UNSCORED, (request.prompt_logprob_start or 0) + 1) + 1
    return request if request.chat or len(prompt) < least else replace(request, prompt=prompt)


def _with_limit(replayer: Replayer, request: Request, limit: int) -> Request:
    limit = max(min(limit, replayer.info.max_model_len - len(request.prompt) - 1), 1)
    return replace(request, max_tokens=limit, min_tokens=min(request.min_tokens, limit))


def _emitted(failure: Failure) -> int:
    return len(failure.result.response.tokens) if failure.result else 0


def _anchored(failure: Failure) -> Iterator[Request]:
    """Most of the output moves into the prompt, so that the faulty step is among the first."""
    request, position = failure.case.request, failure.mismatch.position
    if position is None or failure.result is None or request.chat or not request.max_tokens:
        return
    tokens = failure.result.response.tokens
    offsets = [failure.place.offset] if failure.place else range(4)
    # A drafter starts after one token, or at once. A late ending is a token further on.
    for left in dict.fromkeys(offset + lead for offset in offsets for lead in (1, 2, 0)):
        if 0 < (moved := position - left) <= len(tokens):
            room = min(request.max_tokens - moved, left + 3)
            yield replace(
                request,
                prompt=request.prompt + tokens[:moved],
                max_tokens=max(room, 1),
                min_tokens=min(max(request.min_tokens - moved, 0), max(room, 1)),
            )


def _cut(prompt: Tokens, failure: Failure) -> Iterator[Tokens]:
    """Its endings, alone and after a copy of the answer, from which even n-grams draft it."""
    eighths = (part * len(prompt) // 8 for part in (1, 2, 4, 5, 6, 7))
    lengths = [n for n in dict.fromkeys((*_SUFFIXES, *eighths)) if 0 < n < len(prompt)]
    yield from (prompt[-length:] for length in lengths)
    if failure.result is not None and (position := failure.mismatch.position) is not None:
        whole = failure.case.request.prompt + failure.result.response.tokens[: position + 1]
        ahead = whole[len(prompt) :][:8]
        for length in (length for length in (1, 2, 3, 5, 8) if 2 * length + 8 < len(prompt)):
            yield prompt[-length:] + ahead + prompt[-length:]


def _halves(values: Sequence[object]) -> list[Sequence[object]]:
    middle = len(values) // 2
    return [values[:middle], values[middle:]] if middle else []


def _targeted_anew(replayer: Replayer, request: Request) -> Iterator[Request]:
    """At each of the first tokens that the candidate emits without these parameters."""
    names = parameters_of(request) & _TARGETED
    bare = _with_limit(
        replayer, keeping(request, parameters_of(request) - names), _TARGETED_POSITIONS.stop
    )
    for response in replayer.run(Case((Submit(bare),), 0)).answers[:1]:
        tokens = response.tokens
        for position in _TARGETED_POSITIONS[: max(len(tokens) - 1, 0)]:
            earlier, token = tokens[:position], tokens[position]
            texts = map(replayer.decode, (earlier, (token,), tokens[position - 1 : position + 1]))
            before, own, pair = texts
            boundary = Boundary(earlier, token, before, own, pair, request.prompt, "")
            targeted = replace(
                bare, **{name: PARAMETERS[name].value_at(boundary) for name in names}
            )
            yield targeted
            if "min_tokens" in names:
                yield replace(targeted, min_tokens=position)
