"""Plainer and shorter requests that may fail as a given one does."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._findings.failures import Failure
from .._model.case import Case
from .._model.parameters import Spot
from .._model.requests import BANS, ENDINGS, PARAMETERS, UNSCORED, Request, Tokens, is_pinned
from .._model.scenario import Submit
from .._model.traits import SHOWING, keeping, parameters_of
from .lab import Lab

_STRETCH = 16
_SUFFIXES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_AIMED = {*BANS, *ENDINGS}
# With fewer, the request was aimed for just these.
_FEW_PARAMETERS = 2
_AIMED_POSITIONS = range(1, 7)


def subsets(names: Iterable[str]) -> list[frozenset[str]]:
    """The smallest first: up to two of them, then all but one."""
    given = sorted(names)
    sizes = sorted({0, 1, 2, len(given) - 1} & {*range(len(given))})
    return [frozenset(some) for size in sizes for some in itertools.combinations(given, size)]


def plainer(lab: Lab, failure: Failure) -> Iterator[Request]:
    """With a parameter less the output changes, so each is given other chances to go wrong."""
    request = failure.case.request
    names = parameters_of(request) - SHOWING
    for kept in subsets(names):
        for form in (request, *itertools.islice(_anchored(failure), 1)):
            yield keeping(form, kept | SHOWING)
        yield _with_limit(lab, keeping(request, kept | SHOWING), _emitted(failure) + _STRETCH)
        if len(names) > _FEW_PARAMETERS and kept & _AIMED and len(kept) <= _FEW_PARAMETERS:
            yield from _aimed_anew(lab, keeping(request, kept | SHOWING))


def shorter(lab: Lab, failure: Failure) -> Iterator[Request]:
    request, position = failure.case.request, failure.problem.position
    if request.max_tokens is None:
        for length in (7 * len(request.prompt) // 8, 64):
            cut = _with_prompt(request, request.prompt[-length:])
            yield _with_limit(lab, cut, _emitted(failure))
    else:
        ends = (_emitted(failure) // 2, 1, 2, 3, 5, 8) if position is None else ()
        for limit in (*ends, *(() if position is None else range(position + 1, position + 4))):
            if 0 < limit < request.max_tokens:
                yield _with_limit(lab, request, limit)
        for form in (request, *_anchored(failure)):
            yield form
            yield from (_with_prompt(form, prompt) for prompt in _cut(form.prompt, failure))
    for name in PARAMETERS:
        if isinstance(values := getattr(request, name), tuple):
            yield from (replace(request, **{name: part}) for part in _halves(values))
    if request.allowed_token_ids and failure.judgement:
        own = set(failure.judgement.exchange.tokens) & set(request.allowed_token_ids)
        yield replace(request, allowed_token_ids=tuple(sorted(own)) or request.allowed_token_ids)
    if request.logprobs:
        yield from (replace(request, logprobs=top) for top in (None, 2) if top != request.logprobs)


def with_prompt(case: Case, prompt: Sequence[int]) -> Case:
    return case.with_victim(_with_prompt(case.request, tuple(prompt)))


def _with_prompt(request: Request, prompt: Tokens) -> Request:
    """A chat is sent as its messages, and the reference must be able to score what it reads."""
    least = UNSCORED + 1 if request.prompt_logprobs else 1 if is_pinned(request) else UNSCORED
    return request if request.chat or len(prompt) < least else replace(request, prompt=prompt)


def _with_limit(lab: Lab, request: Request, limit: int) -> Request:
    limit = max(min(limit, lab.info.max_model_len - len(request.prompt) - 1), 1)
    return replace(request, max_tokens=limit, min_tokens=min(request.min_tokens, limit))


def _emitted(failure: Failure) -> int:
    return len(failure.judgement.exchange.tokens) if failure.judgement else 0


def _anchored(failure: Failure) -> Iterator[Request]:
    """Most of the output moves into the prompt, so that the faulty step is among the first."""
    request, position = failure.case.request, failure.problem.position
    if position is None or failure.judgement is None or request.chat or not request.max_tokens:
        return
    tokens = failure.judgement.exchange.tokens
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
    if failure.judgement is not None and (position := failure.problem.position) is not None:
        whole = failure.case.request.prompt + failure.judgement.exchange.tokens[: position + 1]
        ahead = whole[len(prompt) :][:8]
        for length in (length for length in (1, 2, 3, 5, 8) if 2 * length + 8 < len(prompt)):
            yield prompt[-length:] + ahead + prompt[-length:]


def _halves(values: Sequence[object]) -> list[Sequence[object]]:
    middle = len(values) // 2
    return [values[:middle], values[middle:]] if middle else []


def _aimed_anew(lab: Lab, request: Request) -> Iterator[Request]:
    """At each of the first tokens that the candidate emits without these parameters."""
    names = parameters_of(request) & _AIMED
    bare = _with_limit(lab, keeping(request, parameters_of(request) - names), _AIMED_POSITIONS.stop)
    for exchange in lab.run(Case((Submit(bare),), 0)).answers[:1]:
        tokens = exchange.tokens
        for position in _AIMED_POSITIONS[: max(len(tokens) - 1, 0)]:
            earlier, token = tokens[:position], tokens[position]
            texts = map(lab.decode, (earlier, (token,), tokens[position - 1 : position + 1]))
            before, own, pair = texts
            spot = Spot(earlier, token, before, own, pair, request.prompt, "")
            aimed = replace(bare, **{name: PARAMETERS[name].value_at(spot) for name in names})
            yield aimed
            if "min_tokens" in names:
                yield replace(aimed, min_tokens=position)
