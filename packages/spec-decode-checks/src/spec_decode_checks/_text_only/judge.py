"""One answer in text, set against what the reference made of the same request."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from .._model.kinds import Kind
from .._model.recording import OwnAnswer
from .._model.requests import Request
from .._model.scenario import Finished
from .._model.scores import common_prefix
from .._model.text_only import Odds, id_of
from .._oracles.gaps import side_by_side
from .._oracles.mismatches import EARLY, LATE, Flip, Mismatch, Remark, Tolerances, Undecided
from .._oracles.request_result import Judge, RequestResult
from .._oracles.text_tokens import LONGEST_PIECE, placed, reach, scores_of, shared
from .._oracles.values import wrong_values

# Without logprobs the noise is unknown. 16 bits flip no choice beyond the first of these margins,
# and a router between experts seldom does beyond the second.
NEAR_TIE, PLAIN_MARGIN = 0.5, 1.0
_FEWEST_PLAIN = 3


def is_another_choice(answer: Finished, rerun: Finished) -> bool:
    """And not just another ending. Even at the limit, one last token may be longer than another."""
    shorter, longer = sorted((answer, rerun), key=lambda each: len(each.completion.text))
    if not longer.completion.text.startswith(shorter.completion.text):
        return True
    if shorter.completion.text == longer.completion.text:
        return False
    counts = {_length(answer), _length(rerun)}
    return shorter.completion.finish_reason == "stop" or None in counts or len(counts) == 1


class TextJudge(Judge):
    def _remarks(self, result: RequestResult, finished: Finished) -> Iterator[Remark]:
        request, reference = result.response.request, result.reference
        for breach in _breaches(request, finished, self._context):
            if self._is_convention(breach, request, finished.completion, reference):
                result.excused.append(breach)
            elif self._shows_conventions:
                yield breach
        if reference.rerun is None or request.temperature:
            return
        rerun = reference.rerun.finished
        if not is_another_choice(finished, rerun):
            yield from self._other_ending(finished, rerun)
        elif not any(mismatch.kind == Kind.WRONG_ENDING for mismatch in result.mismatches):
            yield self._other_choice(finished, rerun, reference.odds)
        if request.logprobs:
            yield from self._logprobs(result, finished, reference.rerun)

    def _own_breaches(self, answer: OwnAnswer) -> set[str]:
        return {p.label for p in _breaches(answer.request, answer.finished, self._context)}

    def _other_ending(self, finished: Finished, rerun: Finished) -> Iterator[Mismatch]:
        own, right = (
            (len(each.completion.text), each.completion.finish_reason == "length")
            for each in (finished, rerun)
        )
        if own[0] != right[0] or (own != right and self._is_one_semantics):
            yield Mismatch(
                Kind.WRONG_ENDING,
                max(min(own[0] - 1, right[0]), 0),
                f"the candidate ended after {own[0]} characters "
                f"({finished.completion.finish_reason}) and the reference after {right[0]} "
                f"({rerun.completion.finish_reason})",
                variant=LATE if own > right else EARLY,
            )

    def _other_choice(self, finished: Finished, rerun: Finished, odds: Odds | None) -> Remark:
        position = common_prefix(finished.completion.tokens, rerun.completion.tokens)
        noise, margin = self._tolerances.noise, self._tolerances.flip_margin
        if odds is None:
            return Undecided(position)
        if noise.is_known:
            is_wrong, is_noise = odds.least > margin, odds.likely <= margin
        else:
            is_wrong = odds.least > PLAIN_MARGIN and self._has_several_plain
            is_noise = odds.likely <= NEAR_TIE and self._differs_from_itself
        if not is_wrong:
            return Flip(odds.likely) if is_noise else Undecided(position)
        own, right = (
            repr(text) if (text := each.completion.text[position:][:LONGEST_PIECE]) else "its end"
            for each in (finished, rerun)
        )
        message = f"the candidate went on with {own} and the reference with {right}"
        message += ", which noise cannot explain"
        may_be_spike = bool(noise.by_kind) and odds.least <= noise.ceiling
        return Mismatch(Kind.WRONG_TOKEN, position, message, may_be_spike, margin=odds.least)

    def _logprobs(
        self, result: RequestResult, finished: Finished, rerun: OwnAnswer
    ) -> Iterator[Mismatch]:
        request, text = result.response.request, finished.completion.text
        own, right = placed(finished), placed(rerun.finished)
        is_same = text == rerun.finished.completion.text and text.isascii() and not request.stop
        if is_same and reach(own) < min(reach(right), len(text)):
            message = f"the logprobs end after {reach(own)} of {len(text)} characters"
            yield Mismatch(Kind.MISSING_LOGPROBS, reach(own), message)
        if not (count := shared(own, right)):
            return
        # Of two tokens with one text, a longer list may show another.
        with_alternatives = request.logprobs == rerun.request.logprobs
        one, other = (scores_of(pieces[:count], with_alternatives) for pieces in (own, right))
        result.comparison = comparison = side_by_side(one, other)
        result.starts = starts = [each.start for each in own[:count]]
        texts = {t for each in (*own, *right) for t in (each.piece.text, *each.piece.top)}
        tolerances = Tolerances(self._tolerances.noise, {id_of(text): text for text in texts})
        emitted = tuple(id_of(each.piece.text) for each in own)
        for mismatch in wrong_values(request, emitted, comparison, tolerances):
            yield mismatch._replace(position=starts[mismatch.position or 0])

    @functools.cached_property
    def _has_several_plain(self) -> bool:
        plain = {
            (answer.rerun.request.prompt, answer.odds.least)
            for answer in self._reference.answers
            if answer.rerun and answer.odds and answer.odds.least > PLAIN_MARGIN
        }
        return len(plain) >= _FEWEST_PLAIN

    @functools.cached_property
    def _differs_from_itself(self) -> bool:
        texts = defaultdict(set)
        for answer in self._reference.own_answers:
            texts[answer.request.prompt].add(answer.finished.completion.text)
        return any(len(some) > 1 for some in texts.values())


def _length(finished: Finished) -> int | None:
    return finished.tokenized.length if finished.tokenized else None


def _breaches(request: Request, finished: Finished, context: int) -> Iterator[Mismatch]:
    answer, count, limit = finished.completion, _length(finished), request.max_tokens or context
    reason = answer.finish_reason
    if reason not in ("stop", "length"):
        yield Mismatch(Kind.WRONG_FINISH_REASON, None, f"the finish reason is {reason!r}")
    for stop in request.stop:
        # Some servers keep it at the end.
        if 0 <= (place := answer.text.find(stop)) < len(answer.text) - len(stop):
            message = f"the request ran on past its stop string {stop!r}"
            yield Mismatch(Kind.WRONG_ENDING, place + len(stop), message, variant=LATE)
    has_room = len(request.prompt) + limit < context
    if count and (count > limit or (count < limit and reason == "length" and has_room)):
        message = f"the limit is {limit} tokens, and it ended after {count} ({reason})"
        yield Mismatch(Kind.WRONG_ENDING, None, message, variant=LATE if count > limit else EARLY)
