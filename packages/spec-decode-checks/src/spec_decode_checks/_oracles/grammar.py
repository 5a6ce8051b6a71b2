"""Whether an answer keeps to its regular expression, which takes no second engine."""

import itertools
import re
from collections.abc import Mapping

from .._model.requests import Completion, Request
from .text import BROKEN, TAG

_PARTS = re.compile(r"(\{[\d,]+\}|[()|*+?])|\\.|\[(?:\\.|[^\]])+\]|.", re.DOTALL)


def patterns(regex: str) -> tuple[str, str]:
    """For a whole answer and for the start of one. A tokenizer may add or drop a first space."""
    start = _PARTS.sub(lambda part: part[1] or rf"(?:{part[0]}|\Z)", regex)
    return f" {{0,2}}(?:{regex})", f" {{0,2}}(?:{start})"


def first_token_outside(
    request: Request, answer: Completion, pieces: Mapping[int, str], waits_for_reasoning: bool
) -> int | None:
    if not request.regex or not _is_bound(request, pieces, waits_for_reasoning):
        return None
    said = [pieces.get(token, BROKEN) for token in answer.tokens]
    has_ended = answer.finish_reason == "stop"
    # The text need not show these as the grammar read them.
    if any(BROKEN in p or TAG.fullmatch(p) for p in (said[:-1] if has_ended else said)):
        return None
    whole, start = patterns(request.regex)
    text = " " + answer.text
    if re.fullmatch(whole if has_ended and not request.stop else start, text):
        return None
    ends = enumerate(itertools.accumulate(map(len, said)))
    return next((n for n, end in ends if not re.fullmatch(start, text[: end + 1])), len(said) - 1)


def _is_bound(request: Request, pieces: Mapping[int, str], waits_for_reasoning: bool) -> bool:
    """From its first token, and with a token to choose at each step."""
    prompt = [pieces.get(token, "") for token in request.prompt]
    marks = [piece for piece in prompt if piece in ("<think>", "</think>")]
    is_endless = (request.regex or "").endswith("*")
    return not (
        (waits_for_reasoning and marks[-1:] != ["</think>"])
        or ((request.min_tokens or request.bad_words) and not is_endless)
        or request.allowed_token_ids
        or request.stop_token_ids
        or request.include_stop_str_in_output
        or request.ignore_eos
        or request.chat
        or BROKEN in "".join(prompt[-4:])
    )
