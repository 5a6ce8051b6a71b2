"""The engine's own tokens within an answer's text, and what their logprobs show."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .._model.requests import Completion, Request
from .._model.scenario import Finished
from .._model.scores import ROUNDING, Scores, common_prefix
from .._model.text_only import Odds, TextToken, TokenizedText, id_of

# Characters before a difference within which another token may have spelled the same.
LONGEST_PIECE = 16


class Placed(NamedTuple):
    start: int
    piece: TextToken

    @property
    def logprob(self) -> float:
        return self.piece.logprob or 0.0


def placed(finished: Finished) -> list[Placed]:
    """As far as they spell the text and have logprobs. The last may be the EOS, or a stop."""
    answer, found, start = finished.completion, [], 0
    pieces = finished.tokenized.pieces if finished.tokenized else ()
    has_lists = any(piece.top for piece in pieces)
    for piece in pieces:
        ends_it = answer.finish_reason == "stop" and piece.text.startswith(answer.text[start:])
        fits = start <= len(answer.text) and (ends_it or answer.text.startswith(piece.text, start))
        # Without its list, a value is a placeholder.
        if not fits or piece.logprob is None or (has_lists and not piece.top):
            break
        found.append(Placed(start, piece))
        start += len(piece.text)
    return found


def reach(pieces: Sequence[Placed]) -> int:
    return pieces[-1].start + len(pieces[-1].piece.text) if pieces else 0


def shared(one: Sequence[Placed], other: Sequence[Placed]) -> int:
    """Two halves of different characters look alike, so the count ends before the first."""
    pairs = zip(one, other, strict=False)
    differ = (a.piece.text != b.piece.text or not _is_readable(a.piece.text) for a, b in pairs)
    return next((n for n, is_other in enumerate(differ) if is_other), min(len(one), len(other)))


def scores_of(pieces: Sequence[Placed], with_alternatives: bool = True) -> Scores:
    rows, widths = [], []
    for each in pieces:
        own = each.piece.text
        alternatives = {
            t: v for t, v in each.piece.top.items() if _is_readable(t) and with_alternatives
        }
        row = alternatives | {own: each.logprob}
        # A server may list the emitted token at any rank, and it then bounds no other.
        widths.append(max(len(row) - (min(row, key=row.__getitem__) == own), 1))
        rows.append({id_of(text): value for text, value in row.items()})
    return Scores.from_mappings([id_of(each.piece.text) for each in pieces], rows, min(widths))


def picks_its_best(finished: Finished) -> bool:
    """A greedy answer does not where the server adds a penalty of its own."""
    return all(_behind(each) <= ROUNDING for each in placed(finished))


def penalised(request: Request, finished: Finished) -> Finished:
    """With presence and frequency penalties in its logprobs, as OpenAI defines them."""
    counts, pieces = Counter[str](), []

    def lowered(text: str, value: float) -> float:
        count = counts[text]
        return value - request.presence_penalty * (count > 0) - request.frequency_penalty * count

    for each in itertools.takewhile(lambda each: _is_readable(each.piece.text), placed(finished)):
        top = {text: lowered(text, value) for text, value in each.piece.top.items()}
        pieces.append(TextToken(each.piece.text, lowered(each.piece.text, each.logprob), top))
        counts[each.piece.text] += 1
    return replace(finished, tokenized=TokenizedText(pieces=tuple(pieces)))


def odds_in(request: Request, answer: Finished, rerun: Finished) -> Odds | None:
    """Of a difference between two plain greedy answers, by the reference's logprobs.

    The tokens may have parted before the texts did, so any alternative counts that fits the answer.
    """
    position = common_prefix(answer.completion.tokens, rerun.completion.tokens)
    candidate, reference = placed(answer), placed(rerun)
    is_at_its_limit = rerun.completion.finish_reason == "length"
    if reach(reference) < min(
        position + 1, len(rerun.completion.text) if is_at_its_limit else math.inf
    ):
        return None
    same = shared(candidate, reference)
    if any(_behind(each) > ROUNDING for each in candidate[same : same + 1]):
        return Odds(math.inf, math.inf)
    doubtful = [
        each for each in reference[min(same, len(reference) - 1) :] if each.start <= position
    ]
    if not doubtful or not all(len(each.piece.top) > 1 for each in doubtful):
        return None
    margins = (
        m for each in doubtful for m in _fitting_alternatives(request, answer.completion, each)
    )
    listed = min(margins, default=math.inf)
    near = [each for each in doubtful if each.start > position - LONGEST_PIECE] or doubtful[-1:]
    unlisted = min(each.logprob - min(each.piece.top.values()) for each in near)
    return Odds(max(min(listed, unlisted), 0), max(listed, 0))


def _fitting_alternatives(request: Request, answer: Completion, each: Placed) -> Iterator[float]:
    """How far each is behind."""
    rest = answer.text[each.start :]
    has_stopped = answer.finish_reason == "stop"
    for text, value in each.piece.top.items():
        if text == each.piece.text:
            continue
        if not _is_readable(text):
            fits = not rest or not rest[:LONGEST_PIECE].isascii()
        else:
            endings = (rest + stop for stop in request.stop if has_stopped)
            fits = rest.startswith(text) or any(_overlap(text, ending) for ending in endings)
            fits |= has_stopped and not rest and text.startswith(("<", "["))  # the EOS
        if fits:
            yield each.logprob - value


def _behind(each: Placed) -> float:
    return max(each.piece.top.values(), default=each.logprob) - each.logprob


def _overlap(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _is_readable(text: str) -> bool:
    """Part of a character is not, and a server may show a special token as no text."""
    return bool(text) and "\ufffd" not in text and not text.startswith("bytes:")
