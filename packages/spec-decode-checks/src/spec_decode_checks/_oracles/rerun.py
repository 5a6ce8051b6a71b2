"""Judge an answer up to its first difference, by what the reference made of the same request."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from .._model.kinds import Kind
from .._model.requests import COLD, UNMODELLED, Completion, Request, Tokens, fields_set
from .._model.scores import ROUNDING, common_prefix, value_of
from .gaps import own_scores
from .logits_processing import added
from .mismatches import EARLY, LATE, Flip, Mismatch, Remark, Tolerances, Undecided
from .noise import FLOAT32_FLOOR, Noise

# At the lowest temperature, a token this far behind is drawn twice in a billion.
_COLD_SLACK = 20 * COLD


class _Margin(NamedTuple):
    """The noise that it would take to flip a choice; infinite if none could."""

    least: float
    is_exact: bool = True


def divergence(answer: Completion, rerun: Completion) -> int | None:
    position = common_prefix(answer.tokens, rerun.tokens)
    return position if position < min(len(answer.tokens), len(rerun.tokens)) else None


def as_meant(request: Request, differs_from_vllm: frozenset[str]) -> Request:
    """Logprobs tell no more of a penalty that counts otherwise than of a repetition penalty."""
    penalties = fields_set(request) & differs_from_vllm & {"presence_penalty", "frequency_penalty"}
    is_opaque = penalties and request.repetition_penalty == 1
    return replace(request, repetition_penalty=1 + ROUNDING) if is_opaque else request


def differ_by_convention(
    request: Request, answer: Completion, rerun: Completion, pieces: Mapping[int, str]
) -> bool:
    """Two engines may word the same tokens otherwise, or a stop that falls on the limit."""
    if request.stop and divergence(answer, rerun) is None:
        # transformers also stops at a string that begins in the prompt.
        shorter = min(answer.tokens, rerun.tokens, key=len)
        before, after = ("".join(pieces.get(t, "") for t in s) for s in (request.prompt, shorter))
        if any(
            stop in before[1 - len(stop) :] + after[: len(stop) - 1]
            for stop in request.stop
            if stop[1:]
        ):
            return True
    is_at_the_limit = len(answer.tokens) == request.max_tokens
    same_reason = answer.finish_reason == rerun.finish_reason
    return answer.tokens == rerun.tokens and (same_reason or is_at_the_limit)


def needs_bias_margin(request: Request, answer: Completion, rerun: Completion) -> bool:
    """Whether the logprobs at hand leave the margin of a divergence unknown."""
    position = divergence(answer, rerun)
    return position is not None and not _margin(request, answer, rerun, position).is_exact


def judge_tokens(
    request: Request,
    answer: Completion,
    rerun: Completion,
    bias_margin: float | None,
    tolerances: Tolerances,
) -> Iterator[Remark]:
    if (position := divergence(answer, rerun)) is None:
        yield from _other_ending(request, answer, rerun)
        return
    margin = (
        _margin(request, answer, rerun, position) if bias_margin is None else _Margin(bias_margin)
    )
    # Each side's draw may have used up the slack, and so may each that measured the margin.
    slack = _slack(request) * (1 if bias_margin is None else 3 * penalty_factor(request))
    if margin.least > slack + _largest_flip_at(request, answer, rerun, position, tolerances.noise):
        fits = _fits_a_spike(request, answer, rerun, position, margin.least)
        behind = (
            _behind(request, answer, rerun, position).least if bias_margin is None else bias_margin
        )
        scale = penalty_factor(request)
        yield Mismatch(
            Kind.WRONG_TOKEN,
            position,
            f"the candidate chose {tolerances.name(answer.tokens[position])} and the reference "
            f"{tolerances.name(rerun.tokens[position])}, which noise cannot explain",
            fits and margin.least / scale <= tolerances.noise.ceiling,
            margin=margin.least / scale if fits else math.inf,
            behind=behind / scale,
        )
    elif not slack:  # with it, two right answers differ now and then
        is_known = margin.is_exact and tolerances.noise.is_known
        yield Flip(margin.least) if is_known else Undecided(position)


def largest_flip(request: Request, noise: Noise) -> float:
    """Each of two tokens can be off by the tolerance, and a repetition penalty scales one."""
    return (1 + penalty_factor(request)) * noise.tolerance


def _largest_flip_at(
    request: Request, answer: Completion, rerun: Completion, position: int, noise: Noise
) -> float:
    moved, factor = _moved(answer, rerun, position), penalty_factor(request)
    is_penalised = request.presence_penalty or request.frequency_penalty
    is_unseen = is_penalised and factor == 1 and own_scores(answer) is None
    if is_unseen and noise.is_coarse and not noise.is_given:
        # No penalty is over 2. What goes beyond this is judged as a spike, by whether it repeats.
        return noise.tolerance
    if factor == 1 or moved is None or noise.is_given:
        return largest_flip(request, noise)
    # The penalty scales that noise, and the logits' offset, which logprobs do not show.
    seen = factor * moved + (factor - 1) * noise.tolerance
    return min(seen + FLOAT32_FLOOR, largest_flip(request, noise))


def _moved(answer: Completion, rerun: Completion, position: int) -> float | None:
    """Where both sides list both tokens, the noise at this very position is known."""
    sides = [own_scores(answer), own_scores(rerun)]
    values = [
        [scores and value_of(scores, position, token) for scores in sides]
        for token in (answer.tokens[position], rerun.tokens[position])
    ]
    moved = [abs(a - b) for a, b in values if isinstance(a, float) and isinstance(b, float)]
    return sum(moved) if len(moved) == 2 else None


def penalty_factor(request: Request) -> float:
    return max(request.repetition_penalty, 1 / request.repetition_penalty)


def _other_ending(request: Request, answer: Completion, rerun: Completion) -> Iterator[Mismatch]:
    position = min(len(answer.tokens), len(rerun.tokens))
    if len(answer.tokens) != len(rerun.tokens) or answer.finish_reason != rerun.finish_reason:
        own, right = ((len(a.tokens), a.finish_reason == "length") for a in (answer, rerun))
        yield Mismatch(
            Kind.WRONG_ENDING,
            min(position, len(answer.tokens) - 1),
            f"the candidate ended after {len(answer.tokens)} tokens ({answer.finish_reason}) and "
            f"the reference after {len(rerun.tokens)} ({rerun.finish_reason})",
            variant=LATE if own > right else EARLY,
        )
    elif answer.text != rerun.text and request.chat is None:
        yield Mismatch(
            Kind.WRONG_TEXT,
            position - 1,
            f"the same tokens gave {answer.text!r} in the candidate and {rerun.text!r} in the "
            "reference",
        )


def _margin(request: Request, answer: Completion, rerun: Completion, position: int) -> _Margin:
    candidate, reference, own = answer.tokens[position], rerun.tokens[position], own_scores(answer)
    if own is not None and own_scores(rerun) is not None and request.repetition_penalty == 1:
        earlier, passed_over = rerun.tokens[:position], value_of(own, position, reference)
        lead = (
            own.chosen[position] + _added(request, earlier, candidate) + ROUNDING + _slack(request)
        )
        if passed_over is not None and passed_over + _added(request, earlier, reference) > lead:
            return _Margin(math.inf)
    return _behind(request, answer, rerun, position)


def _behind(request: Request, answer: Completion, rerun: Completion, position: int) -> _Margin:
    reference, own = own_scores(rerun), own_scores(answer)
    # A repetition penalty scales logits, whose offset logprobs do not show.
    if reference is None or request.repetition_penalty != 1:
        return _Margin(0, is_exact=False)
    of_candidate, of_reference = answer.tokens[position], rerun.tokens[position]
    earlier, rounding = rerun.tokens[:position], ROUNDING + _slack(request)
    shift = _added(request, earlier, of_reference) - _added(request, earlier, of_candidate)
    best = float(reference.chosen[position])
    if (alternative := value_of(reference, position, of_candidate)) is not None:
        margin = best + shift - alternative
        # If the reference rates the candidate's token higher, a parameter forbids it.
        return _Margin(max(margin, 0) if margin >= -rounding else math.inf)
    if own is not None and not math.isnan(margin := best + shift - float(own.chosen[position])):
        return _Margin(abs(margin))
    return _Margin(max(best + shift - float(reference.values[position, -1]), 0), is_exact=False)


def _fits_a_spike(
    request: Request, answer: Completion, rerun: Completion, position: int, margin: float
) -> bool:
    """A spike can explain a choice only if the candidate's own logprobs, if any, lead to it."""
    own = own_scores(answer)
    if own is None:
        return True
    if fields_set(request) & UNMODELLED:
        # A likelier token may be forbidden, so only the two that were chosen can be compared.
        moved = _moved(answer, rerun, position)
        return moved is None or 2 * penalty_factor(request) * moved >= margin
    earlier = answer.tokens[:position]
    allowed = request.allowed_token_ids
    alternatives = [
        value + _added(request, earlier, token)
        for token, value in zip(own.ids[position].tolist(), own.values[position], strict=True)
        if not allowed or token in allowed
    ]
    chosen = own.chosen[position] + _added(request, earlier, answer.tokens[position])
    return all(alternative <= chosen + ROUNDING + _slack(request) for alternative in alternatives)


def _added(request: Request, earlier: Tokens, token: int) -> float:
    """What the request's parameters add to a token's reported value."""
    if request.logprobs_mode.startswith("processed"):
        return 0.0
    return added(request, earlier.count(token), token)


def _slack(request: Request) -> float:
    """How far behind the best a token may be that a deterministic request draws."""
    return _COLD_SLACK if request.temperature > 0 and request.top_k != 1 else 0.0
