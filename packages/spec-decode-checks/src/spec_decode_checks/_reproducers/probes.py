"""What a script looks at in an answer, as Python source, and what a right engine has there."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._model.recording import ReferenceAnswer
from .._model.requests import UNSCORED, Completion, Request, Tokens, is_pinned, token_limit
from .._model.scenario import MISSING
from .._model.scores import IMPOSSIBLE, common_prefix, value_of
from .._oracles.gaps import Comparison
from .._oracles.judgement import Judgement
from .._oracles.problems import Problem


class Probe(NamedTuple):
    what: str
    got: str
    expected: str
    after: Tokens = ()  # an answer that starts otherwise says nothing
    tolerance: float | None = None


class _Seen(NamedTuple):
    request: Request
    answer: Completion
    reference: ReferenceAnswer
    judgement: Judgement
    problem: Problem
    tolerance: float
    context: int

    @property
    def position(self) -> int:
        return self.problem.position or 0

    @property
    def rerun(self) -> Completion | None:
        return self.reference.rerun.finished.completion if self.reference.rerun else None


def probe_of(
    judgement: Judgement, problem: Problem, tolerance: float, context: int
) -> Probe | None:
    if (answer := judgement.exchange.completion) is None:
        return None
    request, kind = judgement.exchange.request, problem.kind
    seen = _Seen(request, answer, judgement.reference, judgement, problem, tolerance, context)
    if kind == f"wrong {request.logprobs_mode}":
        is_exact = request.logprobs_mode == "raw_logprobs" or seen.rerun is not None
        return _value(seen, judgement.comparison if is_exact else None, seen.position)
    return _PROBES.get(kind, _field)(seen)


def _token(seen: _Seen) -> Probe | None:
    position, scores = seen.position, seen.reference.scores
    if not is_pinned(seen.request):
        allowed = list(seen.request.allowed_token_ids or ())
        return Probe("tokens that are not allowed", f"set(answer.tokens) - set({allowed})", "set()")
    right = seen.rerun.tokens if seen.rerun else scores and tuple(scores.ids[:, 0].tolist())
    if not right or position >= len(right):
        return None
    expected = [*seen.answer.tokens[:position], right[position]]
    return Probe("tokens", f"answer.tokens[:{position + 1}]", repr(expected))


def _unreadable(seen: _Seen) -> Probe:
    got = f"[token for token in answer.tokens if token >= {seen.answer.tokens[seen.position]}]"
    return Probe("tokens beyond the vocabulary", got, "[]")


def _ending(seen: _Seen) -> Probe | None:
    request, tokens, rerun = seen.request, seen.answer.tokens, seen.rerun
    what, got = "length and finish reason", "(len(answer.tokens), answer.finish_reason)"
    limit = token_limit(request, seen.context)
    stops = [
        n for n, t in enumerate(tokens, 1) if t in request.stop_token_ids and n > request.min_tokens
    ]
    if rerun and common_prefix(tokens, rerun.tokens) == min(len(tokens), len(rerun.tokens)):
        return Probe(what, got, repr((len(rerun.tokens), rerun.finish_reason)))
    if stops:
        return Probe(what, got, repr((stops[0], "stop")), after=tokens[: stops[0]])
    if request.ignore_eos and not (request.stop or request.stop_token_ids or request.regex):
        return Probe(what, got, repr((limit, "length")))
    if len(tokens) < (least := min(request.min_tokens, limit)):
        return Probe("tokens short of min_tokens", f"max({least} - len(answer.tokens), 0)", "0")
    if len(tokens) > limit:
        return Probe("tokens over the limit", f"max(len(answer.tokens) - {limit}, 0)", "0")
    return None


def _text(seen: _Seen) -> Probe | None:
    tokens, rerun = seen.answer.tokens, seen.rerun
    if rerun and rerun.tokens == tokens and rerun.text != seen.answer.text:
        return Probe("text", "answer.text", repr(rerun.text), after=tokens)
    if not seen.request.stop and (readings := seen.reference.readings):
        return Probe("text", "answer.text.strip()", repr(readings[0].strip()), after=tokens)
    return None


def _value(
    seen: _Seen, comparison: Comparison | None, position: int, in_prompt: bool = False
) -> Probe | None:
    """Of the likeliest token that is off, which a right engine surely lists."""
    if comparison is None:
        return None
    own, right, _, allowance = comparison
    tolerance, after = (
        seen.tolerance * allowance,
        () if in_prompt else seen.answer.tokens[:position],
    )
    row = (
        f"answer.prompt_logprobs[{position + UNSCORED}]"
        if in_prompt
        else f"answer.logprobs[{position}]"
    )
    listed = right.ids[position, : max(min(own.ids.shape[1], right.ids.shape[1]) - 1, 1)]
    emitted = (seen.request.prompt[UNSCORED:] if in_prompt else seen.answer.tokens)[position]
    options = [(t, value_of(right, position, t), after) for t in listed.tolist()]
    options.append((emitted, float(right.chosen[position]), () if in_prompt else (*after, emitted)))
    for token, expected, prefix in options:
        given = float(own.chosen[position]) if token == emitted else value_of(own, position, token)
        if expected is None or np.isnan(expected) or expected <= IMPOSSIBLE:
            continue
        gap = abs(given - expected) if given is not None else expected - own.values[position, -1]
        if not gap <= tolerance:
            allowed = float(
                f"{np.clip(np.nan_to_num(gap) / 2, tolerance, max(tolerance, 0.5)):.2g}"
            )
            got = f'{row}.get({token}, float("-inf"))'
            return Probe(f"the value of token {token}", got, f"{expected:.6f}", prefix, allowed)
    unlisted = set(own.ids[position].tolist()) - set(right.ids[position].tolist())
    for token in (t for t in own.ids[position].tolist() if t in unlisted and t != emitted):
        return Probe(f"whether token {token} is listed", f"{token} in {row}", "False", after)
    return None


def _prompt_value(seen: _Seen) -> Probe | None:
    comparison = seen.judgement.prompt_comparison
    if comparison is None or not (beyond := comparison.beyond(seen.tolerance)).any():
        return None
    return _value(seen, comparison, int(beyond.argmax()), in_prompt=True)


def _scored_positions(seen: _Seen) -> Probe:
    got = "len(answer.prompt_logprobs)"
    return Probe("prompt positions with logprobs", got, str(len(seen.request.prompt)))


def _rank(seen: _Seen) -> Probe:
    at, row = seen.position, f"answer.logprobs[{seen.position}]"
    expected = f"1 + sum(value > {row}[answer.tokens[{at}]] for value in {row}.values())"
    after = seen.answer.tokens[: at + 1]
    return Probe("the emitted token's rank", f"answer.ranks[{at}]", expected, after)


def _listed(seen: _Seen) -> Probe:
    rerun, top = seen.rerun, seen.request.logprobs or 0
    top = min(top, rerun.logprobs.ids.shape[1]) if rerun and rerun.logprobs else top
    got = f"min({top}, min(map(len, answer.logprobs), default=0))"
    return Probe("logprobs a token, at least", got, str(top))


def _malformed(seen: _Seen) -> Probe | None:
    rows = "zip(answer.tokens, answer.logprobs)"
    faults = {
        "absent": "token not in row",
        "nan": 'not all(value < float("inf") for value in row.values())',
        "sum": "sum(2.718 ** min(value, 9) for value in row.values()) > 1.02",
    }
    if (fault := faults.get(seen.problem.variant)) is None:
        return None
    got = f"sum({fault} for token, row in {rows})"
    return Probe(f"positions at which {seen.problem.message}", got, "0")


def _message(seen: _Seen) -> Probe | None:
    own, tokens = seen.reference.rerun, seen.answer.tokens
    message = seen.reference.unstreamed or (own and own.finished.message)
    if not (own and message and own.finished.completion.tokens == tokens):
        return None
    calls = [(name, _loaded(arguments)) for name, arguments in message.calls]
    expected = message.reasoning.strip(), message.content.strip(), calls
    return Probe("reasoning, content and tool calls", "answer.message", repr(expected), tokens)


def _loaded(arguments: str) -> object:
    try:
        return json.loads(arguments, parse_constant=str)
    except ValueError:
        return arguments


def _field(seen: _Seen) -> Probe | None:
    """One in which a server repeats what the rest of its answer says."""
    request, name = seen.request, seen.problem.kind.removeprefix("wrong ").removesuffix(MISSING)
    generated, names = (
        "sum(len(a.tokens) for a in answers)",
        '[f"token_id:{t}" for t in answer.tokens]',
    )
    stopped_by = [t for t in seen.answer.tokens[-1:] if t in request.stop_token_ids]
    is_stopped = seen.answer.finish_reason == "stop"
    expected = {
        "usage.prompt_tokens": str(len(request.prompt)),
        "usage.completion_tokens": generated,
        "usage.total_tokens": f"{len(request.prompt)} + {generated}",
        "index": "answers.index(answer)",
        "prompt_token_ids": repr(list(request.prompt)),
        "stop_reason": repr([*stopped_by, *request.stop, None][0] if is_stopped else None),
        "logprobs.tokens": names,
        "logprobs.token_logprobs": "[row.get(t) for t, row in zip(answer.tokens, answer.logprobs)]",
        "logprobs.text_offset": f'[len("".join({names}[:n])) for n in range(len(answer.tokens))]',
    }.get(name)
    after = seen.answer.tokens if name == "stop_reason" else ()
    return (expected and Probe(name, f"answer.fields.get({name!r})", expected, after)) or None


_PROBES: dict[str, Callable[[_Seen], Probe | None]] = {
    "wrong token": _token,
    "unreadable tokens": _unreadable,
    "wrong ending": _ending,
    "wrong finish reason": _ending,
    "wrong text": _text,
    "wrong rank": _rank,
    "missing logprobs": _listed,
    "malformed logprobs": _malformed,
    "wrong number of logprobs": lambda _: Probe(
        "positions with logprobs", "len(answer.logprobs)", "len(answer.tokens)"
    ),
    "wrong chunks": lambda seen: (
        Probe(
            "chunks with unequal numbers of tokens and logprobs",
            "[chunk for chunk in answer.chunks if chunk[0] != chunk[1]]",
            "[]",
        )
        if seen.request.logprobs
        else None
    ),
    "wrong prompt logprobs": _prompt_value,
    "missing prompt logprobs": _scored_positions,
    "surplus prompt logprobs": _scored_positions,
    "wrong message": _message,
    "broken tool call": _message,
}
