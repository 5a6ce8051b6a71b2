"""Parameters that take a model to a mark which it does not reach when it is only asked."""

import json
import re
from collections.abc import Iterator, Sequence

from .._model.requests import Chat, Tokens
from .._model.scores import common_prefix
from . import _conversations as asked
from ._factory import Fields, RequestFactory

CLOSING_TAG = re.compile(r"\s*(</[^<>]+>|\[/[A-Z_]+\])\s*")
# The weakest leave the mark to places where the model, and so its drafter, nearly wants it.
_BIASES = (1.0, 2.0, 4.0, 8.0, 16.0)
_SURE, _BIAS_A_CHARACTER = 100.0, 25.0
_WORDS = re.compile("[A-Za-z ]+")

Steered = Iterator[tuple[Chat, Fields]]


def towards(token: int) -> Iterator[Fields]:
    return ({"logit_bias": {token: bias}} for bias in _BIASES)


def to_go_on_reasoning(factory: RequestFactory) -> Fields:
    return {
        "logit_bias": dict.fromkeys(factory.encode("</think>")[-1:], -_SURE),
        "ignore_eos": True,
    }


def to_the_end_of_json(factory: RequestFactory, outputs: Sequence[Tokens]) -> Steered:
    # A grammar allows the space between its parts to go on for ever.
    spaces = {token: -_SURE for text in " \t\r\n" for token in factory.encode(text)[-1:]}
    for count, text, run_up in _texts(factory, outputs, '"}'):
        schema = json.loads(asked.SCHEMA)
        schema["properties"]["text"] = {"const": text}
        bias = _as_usual(factory, json.dumps({"text": text}), run_up) | spaces
        yield asked.as_json(count), {"json_schema": json.dumps(schema), "logit_bias": bias}


def to_a_tool_call(factory: RequestFactory, outputs: Sequence[Tokens]) -> Steered:
    """By a grammar for the call as the chat template writes one, if that ends with a tag."""
    chat, words = asked.one_call(asked.LENGTHS[0]), asked.words(asked.LENGTHS[0])
    whole = factory.encode(chat)
    call = whole[common_prefix(whole, factory.encode(Chat(chat.messages[:1], chat.tools))) :]
    for end in range(1, len(call) + 1):
        before, found, after = factory.decode(call[:end]).partition(words)
        if found and CLOSING_TAG.fullmatch(factory.decode(call[end - 1 : end])):
            for count, text, run_up in _texts(factory, outputs, after):
                bias = _as_usual(factory, before + text + after, run_up)
                regex = as_regex(before + text + after)
                yield asked.one_call(count), {"regex": regex, "logit_bias": bias}
            return


def _texts(
    factory: RequestFactory, outputs: Sequence[Tokens], ending: str
) -> Iterator[tuple[int, str, Tokens]]:
    """Strings after which a drafter may propose `ending`, each with the length of its chat.

    One that copies finds the chat's own words. One that guesses knows what the model has said
    before such an ending.
    """
    counts, closing = asked.LENGTHS[: 2 * factory.workload.repeats], set(factory.encode(ending))
    yield from ((count, asked.words(count), ()) for count in counts)
    run_ups = dict.fromkeys(
        tokens[max(place - length, 0) : place]
        for length in range(1, factory.longest_block + 1)
        for tokens in (*outputs, *factory.continued)
        for place, token in enumerate(tokens)
        if token in closing
    )
    # Whatever it drafts, a string that ends after an accepted draft ends inside a block.
    run_ups |= dict.fromkeys(w.expected[: factory.lead + 1] for w in factory.accepted_blocks)
    said = ((factory.decode(run_up), run_up) for run_up in run_ups)
    wordy = [(text, run_up) for text, run_up in said if _WORDS.fullmatch(text)]
    yield from ((counts[0], *each) for each in wordy[: 2 * len(counts)])


def _as_usual(factory: RequestFactory, text: str, more: Tokens) -> dict[int, float]:
    """A grammar lets a model spell a text letter by letter, which no drafter expects."""
    tokens = sorted({*factory.encode(text), *more})
    return {t: min(_BIAS_A_CHARACTER * len(factory.decode((t,))), _SURE) for t in tokens}


def as_regex(text: str) -> str:
    """`re.escape` also escapes spaces, which grammar backends take for a mistake."""
    return re.sub(r"[][{}()*+?.\\^$|]", r"\\\g<0>", text).replace("\n", r"\n")
