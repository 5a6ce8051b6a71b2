"""The prompts of a run, as the candidate's tokens."""

from collections.abc import Sequence

from .._engines.interface import Driver
from .._model.errors import UsageError
from .._model.options import LEAST_LENGTH, Effort
from .._model.requests import Prompt, Refusal, Tokens

_LEAST_ROOM = 16


def _chat(text: str) -> Prompt:
    return [{"role": "user", "content": text}]


# Repetitive prompts get drafts accepted, open ones get them rejected, and short answers end.
BUILTIN_PROMPTS: tuple[Prompt, ...] = (
    "The tide comes in and the tide goes out. The tide comes in and the tide goes out. The tide",
    _chat("Copy this sentence and say nothing else: The kettle is on the stove."),
    "def area(width, height):\n    return width * height\n\ndef perimeter(width, height):\n",
    "The oldest bridge in the valley was built by",
    "0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0,",
    "If the object is a class, the value of the name is the class. If the object is a",
    _chat("What colour is grass? Answer in one short sentence."),
    '[{"id": 1, "open": true}, {"id": 2, "open": false}, {"id": 3,',
    "A function can be called with keyword arguments, in which case",
    "red apple, green apple, red pear, green pear, red plum,",
    _chat("Repeat after me, once: I packed a map, a lamp and a coat."),
    "Nobody on the night train could explain why",
    "Q: What is two plus two?\nA: Four.\nQ: What is two plus three?\nA:",
    "la la la la la la la la la la la la",
    "When an exception is raised, the statement ends. When an exception is not",
    "Der Zug nach Köln fährt um acht. Der Zug nach Bonn fährt",
    "for row in table:\n    for cell in row:\n        print(cell)\nfor row in",
    "Monday: rain. Tuesday: rain. Wednesday: sun. Thursday:",
    "Three things to know before you bake bread:",
    "The method returns the value of the attribute, and the method returns",
)
QUICK_PROMPTS = BUILTIN_PROMPTS[:10]


def tokenized_prompts(
    engine: Driver, context: int, prompts: Sequence[Prompt] | None, effort: Effort
) -> list[Tokens]:
    if context < LEAST_LENGTH:
        raise UsageError(f"max_model_len is {context}: the checks need {LEAST_LENGTH} or more")
    if prompts is None:
        builtin = QUICK_PROMPTS if effort.quick else BUILTIN_PROMPTS
        # A model without a chat template gets the message as plain text.
        plain = engine.tokenize([p if isinstance(p, str) else p[0]["content"] for p in builtin])
        either = zip(engine.tokenize(builtin), plain, strict=True)
        chosen = (text if isinstance(chat, Refusal) else chat for chat, text in either)
        longest = effort.length_limit(context) // 2
        return [tokens[-longest:] for tokens in chosen if not isinstance(tokens, Refusal)]
    encoded = []
    for number, tokens in enumerate(engine.tokenize(prompts), 1):
        if isinstance(tokens, Refusal) or not tokens:
            cause = tokens.reason if isinstance(tokens, Refusal) else "it has no tokens"
            raise UsageError(f"cannot encode prompt {number} ({cause}): give it as plain text")
        ensure_fits(number, len(tokens), "tokens", context, effort)
        encoded.append(tokens)
    return encoded


def ensure_fits(number: int, length: int, unit: str, context: int, effort: Effort) -> None:
    limit = effort.length_limit(context)
    name = "max_model_len" if limit == context else "--max-length"
    where = " in the engine's arguments" if limit == context else ""
    if length > limit - _LEAST_ROOM:
        raise UsageError(
            f"prompt {number} has {length} {unit}, and {name} {limit} leaves room for "
            f"{limit - _LEAST_ROOM}: shorten it, or raise {name}{where}"
        )
