"""A seeded request that is sent again must draw the same tokens from the same probabilities."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from .._model.kinds import Kind
from .._model.recording import RequestResponse
from .._model.requests import Completion, Request, constraints_of, is_deterministic
from .._model.scores import common_prefix, first, gaps
from .._model.side import EngineInfo
from .gaps import own_scores
from .lookup import proposals
from .mismatches import Mismatch, Tolerances
from .request_result import RequestResult

# A gap changes a draw about as often as it is large.
_SAME_VALUES = 2e-5


def is_seeded(request: Request) -> bool:
    return request.seed is not None and not is_deterministic(request)


def first_draws(results: Sequence[RequestResult]) -> list[RequestResult]:
    """Without the repeats of a seed, which are no new evidence."""
    firsts: dict[object, RequestResult] = {}
    for result in results:
        response = result.response
        is_repeatable = is_seeded(response.request) and response.completion
        firsts.setdefault(_key(response) if is_repeatable else id(result), result)
    return [*firsts.values()]


def _key(response: RequestResponse) -> object:
    return msgspec.msgpack.encode(response.request), response.choice


def repeats_in(
    results: Sequence[RequestResult], info: EngineInfo
) -> Iterator[tuple[RequestResult, Completion]]:
    """Each with the first answer to its request, if nothing but the seed can set the two apart."""
    firsts: dict[object, Completion] = {}
    for result in (result for result in results if is_seeded(result.response.request)):
        response = result.response
        if (answer := response.completion) is not None:
            earlier = firsts.setdefault(_key(response), answer)
            if earlier is answer or _noise_between(earlier, answer) > _SAME_VALUES:
                continue
            are_drafted = earlier.tokens != answer.tokens and (earlier.drafts or answer.drafts)
            lost = (_lost_a_draft(response.request, each, info) for each in (earlier, answer))
            if not (are_drafted and any(lost)):
                yield result, earlier


def _lost_a_draft(request: Request, answer: Completion, info: EngineInfo) -> bool:
    """Then nothing says in which step, and a draw without a draft uses the seed otherwise."""
    if answer.blocks is None:
        return False
    if not info.lookup_range:
        return len(answer.drafts) < len(answer.blocks) - 1
    looked_up = proposals(request.prompt, answer.tokens, info)
    return len(answer.drafts) < sum(proposal.offset == 0 for proposal in looked_up)


def unrepeated(
    results: Sequence[RequestResult], info: EngineInfo, tolerances: Tolerances
) -> Iterator[tuple[RequestResult, Mismatch]]:
    differ = [(r, e) for r, e in repeats_in(results, info) if r.response.tokens != e.tokens]
    # Even float32's noise changes a draw now and then, but hardly of two requests in a run.
    is_exact = any(
        r.response.completion and not _noise_between(e, r.response.completion) for r, e in differ
    )
    if not is_exact and len({r.response.request.seed for r, _ in differ}) < 2:
        return
    # The plainest stands for all.
    for result, earlier in sorted(differ, key=lambda d: constraints_of(d[0].response.request))[:1]:
        tokens = result.response.tokens
        position = min(common_prefix(tokens, earlier.tokens), len(tokens) - 1)
        then = tolerances.name(earlier.tokens[min(position, len(earlier.tokens) - 1)])
        message = f"the same seed gave {then} and then {tolerances.name(tokens[position])}, "
        message += f"from equal logprobs; {len(differ)} repeats differ"
        variant = " ".join(constraints_of(result.response.request))
        yield result, Mismatch(Kind.UNREPEATED_SEED, position, message, variant=variant)


def _noise_between(one: Completion, other: Completion) -> float:
    """In their logprobs, up to where they part. Infinite if unknown."""
    if one.tokens == other.tokens:
        return 0
    # A scheduler may verify fewer drafts in a full step, and a draw then uses the seed otherwise.
    end, emitted = common_prefix(one.tokens, other.tokens) + 1, 1
    for (drafted, accepted), (again, _) in zip(one.drafts, other.drafts, strict=False):
        if emitted < end and drafted != again and one.blocks and other.blocks:
            return math.inf
        emitted += accepted + 1
    these, those = own_scores(one), own_scores(other)
    if these is None or those is None or end > min(len(these), len(those)):
        return math.inf
    these, those = (first(scores, end) for scores in (these, those))
    those = msgspec.structs.replace(those, chosen=these.chosen)
    return float(gaps(these, those).max())
