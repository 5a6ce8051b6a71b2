"""Drafts after which two constraints leave no token, so that a verifier's next row has no mass.

The grammar forces a few letters, and goes on with digits or with any other text. Only the letters
and the digit are allowed. The prompt has words after those letters, so n-gram lookup drafts them
whatever the model's weights are. Any other drafter that proposes words gets there too.
"""

from collections.abc import Iterator

from .._model.recording import RequestResponse
from .._model.requests import Request
from .._oracles.lookup import draft_length
from ._check import Observed
from ._factory import Fields, RequestFactory

# Rare ones first, since a draft that has a forced letter breaks the grammar.
_LETTERS, _DIGIT, _WORDS = "qzxjkvwybfgpmucl", "7", "and then the rest"
_WAY_OUT = f"]+|{_DIGIT}{{9}})"
_PATHS: tuple[Fields, ...] = ({"temperature": 1.0, "top_k": 1}, {})
_SITUATION = "a draft that leaves no token"


def dead_ends(factory: RequestFactory) -> Iterator[Request]:
    """At each offset of a draft."""
    info, digit = factory.info, factory.encode(_DIGIT)[-1:]
    if factory.decode(digit) != _DIGIT:
        return
    shortest_match, _ = info.lookup_range or (1, 1)
    words = (factory.encode(_WORDS)[-3:] * shortest_match)[-max(shortest_match, 3) :]
    for count in range(1, min(draft_length(info), len(_LETTERS)) + 1):
        letters = _LETTERS[:count]
        forced = tuple(token for letter in letters for token in factory.encode(letter)[-1:])
        # On its own, a token may lose its leading space.
        text = factory.decode(digit + forced).removeprefix(_DIGIT)
        if text.replace(" ", "") != letters:
            return
        regex = f"{text}([^{letters}{_DIGIT}{_WAY_OUT}"
        fields: Fields = {"regex": regex, "allowed_token_ids": forced + digit, "ignore_eos": False}
        for path in _PATHS:
            yield factory.request(words + forced + words, count + 2, **fields, **path)


def dead_ends_reached(observed: Observed) -> str:
    """For the check's row."""
    judged = (result.response for result in observed.judged)
    targeted = [each for each in judged if (each.request.regex or "").endswith(_WAY_OUT)]
    if not targeted:
        return f"none aimed at {_SITUATION}, which needs regex and allowed_token_ids"
    verified = sum(_was_verified(each, observed) for each in targeted)
    # An engine that ignores the grammar can give some of these answers by chance.
    if not (verified and all(map(_follows_the_grammar, targeted))):
        return f"none of {len(targeted)} is known to have met {_SITUATION}"
    unseen = ", if the drafter proposed words" if observed.info.lookup_range is None else ""
    return f"{verified} met {_SITUATION}{unseen}"


def _follows_the_grammar(response: RequestResponse) -> bool:
    allowed = response.request.allowed_token_ids or ()
    return response.tokens == allowed + allowed[-1:]


def _was_verified(response: RequestResponse, observed: Observed) -> bool:
    """The first draft went past the letters, and was rejected there."""
    answer = response.completion
    if answer is None or not answer.drafts or observed.capabilities.sums_up(answer):
        return False
    drafted, accepted = answer.drafts[0]
    # The prefill gives the first letter, and two digits end the answer.
    is_at_the_digit = accepted == len(answer.tokens) - 3
    return is_at_the_digit and drafted >= min(accepted + 2, draft_length(observed.info))
