"""What a script looks at in an answer, and what a right engine has there."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._model.kinds import WRONG_VALUES, Kind
from .._model.recording import ReferenceAnswer
from .._model.requests import (
    Completion,
    Request,
    Tokens,
    is_deterministic,
    scored_prompt,
    token_limit,
    unscored,
)
from .._model.scenario import Finished
from .._model.scores import IMPOSSIBLE, Scores, common_prefix, value_of
from .._oracles.gaps import LogprobComparison
from .._oracles.grammar import patterns
from .._oracles.id_logprobs import OF_THE_PROMPT, compared_ids
from .._oracles.mismatches import Mismatch
from .._oracles.request_result import RequestResult
from .snippets import observations as look


class Probe(NamedTuple):
    what: str
    observe: Callable[..., object]
    where: tuple[object, ...]  # its arguments
    expected: object
    after: Tokens = ()  # an answer that starts otherwise says nothing
    tolerance: float | None = None


class _Seen(NamedTuple):
    request: Request
    answer: Completion
    reference: ReferenceAnswer
    result: RequestResult
    mismatch: Mismatch
    tolerance: float
    context: int

    @property
    def position(self) -> int:
        return self.mismatch.position or 0

    @property
    def rerun(self) -> Completion | None:
        return self.reference.rerun.finished.completion if self.reference.rerun else None


def probe_of(
    result: RequestResult, mismatch: Mismatch, tolerance: float, context: int
) -> Probe | None:
    if (answer := result.response.completion) is None:
        return None
    request, kind = result.response.request, mismatch.kind
    seen = _Seen(request, answer, result.reference, result, mismatch, tolerance, context)
    if kind == WRONG_VALUES[request.logprobs_mode]:
        is_exact = request.logprobs_mode == "raw_logprobs" or seen.rerun is not None
        return _value(seen, result.comparison if is_exact else None, seen.position)
    return _PROBES[kind](seen) if kind in _PROBES else None


def _token(seen: _Seen) -> Probe | None:
    request, position, scores = seen.request, seen.position, seen.reference.scores
    if not is_deterministic(request) or seen.mismatch in seen.result.excused:
        if request.regex and not request.allowed_token_ids:
            whole, start = patterns(request.regex)
            where = (start if request.stop else whole, start)
            return Probe("text outside the regex", look.text_outside, where, "")
        allowed = list(request.allowed_token_ids or ())
        return Probe("tokens that are not allowed", look.tokens_outside, (allowed,), [])
    right = seen.rerun.tokens if seen.rerun else scores and tuple(scores.ids[:, 0].tolist())
    if not right or position >= len(right):
        return None
    expected = [*seen.answer.tokens[:position], right[position]]
    return Probe("tokens", look.opening, (position + 1,), expected)


def _unreadable(seen: _Seen) -> Probe:
    token = seen.answer.tokens[seen.position]
    return Probe("tokens beyond the vocabulary", look.tokens_from, (token,), [])


def _ending(seen: _Seen) -> Probe | None:
    request, tokens, rerun = seen.request, seen.answer.tokens, seen.rerun
    ending = partial(Probe, "length and finish reason", look.ending, ())
    limit = token_limit(request, seen.context)
    stops = [
        n for n, t in enumerate(tokens, 1) if t in request.stop_token_ids and n > request.min_tokens
    ]
    if rerun and common_prefix(tokens, rerun.tokens) == min(len(tokens), len(rerun.tokens)):
        return ending((len(rerun.tokens), rerun.finish_reason))
    if stops:
        return ending((stops[0], "stop"), after=tokens[: stops[0]])
    if request.ignore_eos and not (request.stop or request.stop_token_ids or request.regex):
        return ending((limit, "length"))
    if not (least := min(request.min_tokens, limit)) <= len(tokens) <= limit:
        return Probe("tokens too few or too many", look.tokens_off, (least, limit), 0)
    return None


def _text(seen: _Seen) -> Probe | None:
    tokens, rerun = seen.answer.tokens, seen.rerun
    if rerun and rerun.tokens == tokens and rerun.text != seen.answer.text:
        return Probe("text", look.attributes, ("text",), rerun.text, after=tokens)
    if not seen.request.stop and (readings := seen.reference.readings):
        return Probe("text", look.stripped_text, (), readings[0].strip(), after=tokens)
    return None


def _value(
    seen: _Seen, comparison: LogprobComparison | None, position: int, in_prompt: bool = False
) -> Probe | None:
    """Of the likeliest token that is off, which a right engine surely lists."""
    if comparison is None:
        return None
    own, right, _, allowance = comparison
    tolerance = seen.tolerance * allowance
    after = () if in_prompt else seen.answer.tokens[:position]
    row = ("logprobs", position)
    row = ("prompt_logprobs", position + unscored(seen.request)) if in_prompt else row
    listed = right.ids[position, : max(min(own.ids.shape[1], right.ids.shape[1]) - 1, 1)]
    emitted = (scored_prompt(seen.request) if in_prompt else seen.answer.tokens)[position]
    options = [(t, value_of(right, position, t), after) for t in listed.tolist()]
    options.append((emitted, float(right.chosen[position]), () if in_prompt else (*after, emitted)))
    for token, expected, prefix in options:
        given = float(own.chosen[position]) if token == emitted else value_of(own, position, token)
        if expected is None or np.isnan(expected) or expected <= IMPOSSIBLE:
            continue
        gap = abs(given - expected) if given is not None else expected - own.values[position, -1]
        if not gap <= tolerance:
            allowed = np.clip(np.nan_to_num(gap) / 2, tolerance, max(tolerance, 0.5))
            what, allowed = f"the value of token {token}", float(f"{allowed:.2g}")
            return Probe(what, look.logprob, (*row, token), round(expected, 6), prefix, allowed)
    unlisted = set(own.ids[position].tolist()) - set(right.ids[position].tolist())
    for token in (t for t in own.ids[position].tolist() if t in unlisted and t != emitted):
        return Probe(
            f"whether token {token} is listed", look.is_listed, (*row, token), False, after
        )
    return None


def _prompt_value(seen: _Seen) -> Probe | None:
    comparison = seen.result.prompt_comparison
    if comparison is None or not (beyond := comparison.beyond(seen.tolerance)).any():
        return None
    return _value(seen, comparison, int(beyond.argmax()), in_prompt=True)


def _scored_positions(seen: _Seen) -> Probe:
    length = len(seen.request.prompt)
    return Probe("prompt positions with logprobs", look.scored_positions, (), length)


def _rank(seen: _Seen) -> Probe:
    after = seen.answer.tokens[: seen.position + 1]
    return Probe("the error of the token's rank", look.rank_error, (seen.position,), 0, after)


def _listed(seen: _Seen) -> Probe:
    rerun, top = seen.rerun, seen.request.logprobs or 0
    top = min(top, rerun.logprobs.ids.shape[1]) if rerun and rerun.logprobs else top
    return Probe("logprobs a token, at least", look.shortest_list, (top,), top)


def _malformed(seen: _Seen) -> Probe | None:
    what, fault = f"positions at which {seen.mismatch.message}", seen.mismatch.variant
    is_known = fault in ("absent", "nan", "sum")
    return Probe(what, look.malformed_positions, (fault,), 0) if is_known else None


def _message(seen: _Seen) -> Probe | None:
    own, tokens = seen.reference.rerun, seen.answer.tokens
    message = seen.reference.unstreamed or (own and own.finished.message)
    if not (own and message and own.finished.completion.tokens == tokens):
        return None
    calls = [(name, _loaded(arguments)) for name, arguments in message.calls]
    expected = message.reasoning.strip(), message.content.strip(), calls
    return Probe(
        "reasoning, content and tool calls", look.attributes, ("message",), expected, tokens
    )


def _loaded(arguments: str) -> object:
    try:
        return json.loads(arguments, parse_constant=str)
    except ValueError:
        return arguments


def _field(seen: _Seen) -> Probe | None:
    """One in which a server repeats what the rest of its answer says."""
    request, name, answer = seen.request, seen.mismatch.variant, seen.answer
    if name == "chunks" and request.logprobs:
        return Probe("chunks with more or fewer logprobs than tokens", look.uneven_chunks, (), [])
    if name == "stop_reason":
        stops = [*(t for t in answer.tokens[-1:] if t in request.stop_token_ids), *request.stop]
        expected = stops[0] if stops and answer.finish_reason == "stop" else None
        return Probe(name, look.field, (name,), expected, answer.tokens)
    finished = seen.result.response.outcome
    if isinstance(finished, Finished) and (
        pair := compared_ids(finished, seen.reference).get(name)
    ):
        return _of_an_id(seen, *pair)
    fixed = {"usage.prompt_tokens": len(request.prompt), "prompt_token_ids": list(request.prompt)}
    if name in fixed:
        return Probe(name, look.field, (name,), fixed[name])
    if name.startswith(("usage.", "logprobs.", "index")):
        return Probe(f"a fault in {name}", look.contradiction, (name, len(request.prompt)), None)
    return None


def _of_an_id(seen: _Seen, own: Scores, right: Scores) -> Probe | None:
    """The one that is furthest off, of those that the reference lists."""
    listed = [
        (abs(given - expected), position, token, expected)
        for position in range(len(own))
        for token, given in zip(own.ids[position].tolist(), own.values[position], strict=True)
        if token >= 0 and (expected := value_of(right, position, token)) is not None
    ]
    gap, position, token, expected = max(listed, default=(0, 0, 0, 0))
    if gap <= seen.tolerance:
        return None
    where, after = ("logprobs", position, token), seen.answer.tokens[:position]
    if seen.mismatch.variant == OF_THE_PROMPT:
        column = (seen.request.prompt_logprob_token_ids or ()).index(token)
        row = position + unscored(seen.request) - (seen.request.prompt_logprob_start or 0)
        where, after = ("prompt_token_id_logprobs", row, column), ()
    what, allowed = f"the value of token {token}", float(f"{max(gap / 2, seen.tolerance):.2g}")
    return Probe(what, look.logprob, where, round(expected, 6), after, allowed)


_PROBES: dict[Kind, Callable[[_Seen], Probe | None]] = {
    Kind.WRONG_TOKEN: _token,
    Kind.UNREADABLE_TOKENS: _unreadable,
    Kind.WRONG_ENDING: _ending,
    Kind.WRONG_FINISH_REASON: _ending,
    Kind.WRONG_TEXT: _text,
    Kind.WRONG_RANK: _rank,
    Kind.MISSING_LOGPROBS: _listed,
    Kind.MALFORMED_LOGPROBS: _malformed,
    Kind.WRONG_NUMBER_OF_LOGPROBS: lambda _: Probe(
        "positions with logprobs, less tokens", look.surplus_logprobs, (), 0
    ),
    Kind.WRONG_FIELD: _field,
    Kind.MISSING_FIELD: _field,
    Kind.WRONG_PROMPT_LOGPROBS: _prompt_value,
    Kind.MISSING_PROMPT_LOGPROBS: _scored_positions,
    Kind.SURPLUS_PROMPT_LOGPROBS: _scored_positions,
    Kind.WRONG_MESSAGE: _message,
    Kind.BROKEN_TOOL_CALL: _message,
}
