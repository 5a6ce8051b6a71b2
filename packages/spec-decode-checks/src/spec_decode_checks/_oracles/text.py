"""Whether an answer's text is its tokens, decoded.

Engines agree on that but for the edges: special tokens, the token or string that stopped the
request, a leading space, and a character whose bytes are spread over several tokens.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from .._model.requests import Completion, Request, Tokens

BROKEN = "\ufffd"
TAG = re.compile(r"<.+>|\[.+\]")
_MOST_HELD_BACK = 8


def spans_to_decode(answer: Completion, pieces: Mapping[int, str]) -> list[Tokens]:
    """The answer's tokens, then each start of them that an engine may give the text of."""
    tokens, ends = answer.tokens, {len(answer.tokens)}
    if answer.finish_reason == "stop":
        ends.add(len(tokens) - 1)
    for end in sorted(ends):
        backwards = reversed(tokens[:end])
        held = len(list(itertools.takewhile(lambda t: BROKEN in pieces.get(t, ""), backwards)))
        ends |= {end - held, *range(end - min(held, _MOST_HELD_BACK), end)}
    return [tokens[:end] for end in sorted(ends, reverse=True) if end >= 0]


def is_decoded(
    request: Request, answer: Completion, readings: Sequence[str], pieces: Mapping[int, str]
) -> bool:
    """`readings` is the text of each of `spans_to_decode`."""
    tags = {piece for token in answer.tokens if TAG.fullmatch(piece := pieces.get(token, ""))}
    tag = "|".join(map(re.escape, sorted(tags, key=len, reverse=True))) or "(?!)"
    expected = list(_with_cuts(readings, request.stop, tag))
    if answer.text in expected:
        return True
    # The prompt may end inside a character. vLLM then holds all its text back, and gives it here.
    prompt = [pieces.get(token, "") for token in request.prompt]
    # A special token, or one that only pads the model's vocabulary, adds no text.
    last = next((piece for piece in reversed(prompt) if piece and not TAG.fullmatch(piece)), "")
    opening = f".{{0,{sum(map(len, prompt)) + len(prompt)}}}" if BROKEN in last else " ?"
    return any(
        re.fullmatch(opening + _pattern(text, tag), answer.text, re.DOTALL) for text in expected
    )


def _with_cuts(readings: Sequence[str], stops: Sequence[str], tag: str) -> Iterator[str]:
    yield from readings
    whole = " " + readings[0]
    for stop in stops:
        # It may lie across special tokens, which the engine's text leaves out.
        spelled = f"(?:{tag})*".join(map(re.escape, stop))
        for found in re.finditer(f"(?=({spelled}))", whole):
            yield whole[1 : found.start()]
            yield whole[1 : found.end(1)]


def _pattern(text: str, tag: str) -> str:
    pattern = ""
    for number, part in enumerate(re.split(f"((?:{tag}|{BROKEN})+)", text)):
        if number % 2 == 0:
            pattern += re.escape(part)
        elif BROKEN in part:
            pattern += f".{{0,{len(part)}}}"
        else:
            pattern += f"(?:{tag}){{0,{len(part)}}}"
    return pattern
