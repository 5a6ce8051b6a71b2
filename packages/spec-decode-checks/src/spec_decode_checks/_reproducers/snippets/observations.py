"""What a script can look at in an answer."""

import math
import re
from typing import Any


def attributes(answer: Any, *names: str) -> Any:
    values = [getattr(answer, name) for name in names]
    return values if len(values) > 1 else values[0]


def opening(answer: Any, length: int) -> Any:
    return answer.tokens[:length]


def tokens_outside(answer: Any, allowed: list[int]) -> list[int]:
    return [token for token in answer.tokens if token not in allowed]


def text_outside(answer: Any, whole: str, start: str) -> Any:
    pattern = whole if answer.finish_reason == "stop" else start
    return "" if re.fullmatch(pattern, " " + answer.text) else answer.text or "no text"


def tokens_from(answer: Any, least: int) -> list[int]:
    return [token for token in answer.tokens if token >= least]


def ending(answer: Any) -> tuple[int, str]:
    return len(answer.tokens), answer.finish_reason


def tokens_off(answer: Any, least: int, most: int) -> int:
    return max(least - len(answer.tokens), len(answer.tokens) - most, 0)


def stripped_text(answer: Any) -> Any:
    return answer.text.strip()


def logprob(answer: Any, rows: str, position: int, token: int) -> Any:
    return getattr(answer, rows)[position].get(token, -math.inf)


def is_listed(answer: Any, rows: str, position: int, token: int) -> bool:
    return token in getattr(answer, rows)[position]


def scored_positions(answer: Any) -> int:
    return len(answer.prompt_logprobs)


def surplus_logprobs(answer: Any) -> int:
    return len(answer.logprobs) - len(answer.tokens)


def rank_error(answer: Any, position: int) -> Any:
    row = answer.logprobs[position]
    better = sum(value > row[answer.tokens[position]] for value in row.values())
    return answer.ranks[position] - 1 - better


def shortest_list(answer: Any, top: int) -> int:
    return min(top, min(map(len, answer.logprobs), default=0))


def malformed_positions(answer: Any, fault: str) -> int:
    return sum(
        {
            "absent": token not in row,
            "nan": not all(value < math.inf for value in row.values()),
            "sum": sum(math.exp(min(value, 9)) for value in row.values()) > 1.02,
        }[fault]
        for token, row in zip(answer.tokens, answer.logprobs, strict=False)
    )


def uneven_chunks(answer: Any) -> list[tuple[int, int]]:
    return [(tokens, logprobs) for tokens, logprobs in answer.chunks if tokens != logprobs]


def field(answer: Any, name: str) -> Any:
    return answer.field(name)


def contradiction(answer: Any, name: str, prompt_length: int) -> str | None:
    given, implied = answer.field(name), answer.implied(name, prompt_length)
    return None if given == implied else f"it is {given}, and the rest says {implied}"


def has_a_known_ending(answer: Any) -> bool:
    return answer.finish_reason in ("stop", "length")


def stops_passed(answer: Any, stops: list[str]) -> list[str]:
    return [stop for stop in stops if stop in answer.text[:-1]]


def tokens_off_the_limit(answer: Any, limit: int) -> Any:
    excess = answer.length - limit
    return excess if answer.finish_reason == "length" else max(excess, 0)


def text_without_logprobs(answer: Any, needs_lists: bool) -> Any:
    given = answer.text_tokens
    covered = (text for text, own, top in given if (top if needs_lists else own is not None))
    return answer.text[len("".join(covered)) :]


def logprob_of_text(answer: Any, position: int, text: str | None) -> Any:
    _, own, listed = answer.text_tokens[position]
    return own if text is None else listed.get(text, -math.inf)


def nothing(answer: Any) -> None:
    pass


def ensure_text(answer: Any) -> None:
    assert isinstance(answer.text, str), answer.text
    assert isinstance(answer.finish_reason, str), answer.finish_reason


def ensure_whole(answer: Any) -> None:
    ensure_text(answer)
    assert answer.tokens, "an answer has no tokens"
    assert all(0 <= token < 2**31 for token in answer.tokens), answer.tokens
    assert isinstance(answer.logprobs, list)
