"""The prompts of a run, as the candidate's tokens."""

from collections.abc import Sequence

from .._engines.interface import Driver
from .._model.errors import UsageError
from .._model.prompts import Encoded, Given, Prompts
from .._model.requests import Chat, Prompt, Refusal
from .._model.side import EngineInfo
from .._model.workload import LEAST_LENGTH, Workload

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


def encoded_prompts(
    engine: Driver, info: EngineInfo, prompts: Prompts, workload: Workload, notes: list[str]
) -> list[Encoded]:
    context = info.max_model_len
    if context < LEAST_LENGTH:
        raise UsageError(f"max_model_len is {context}: the checks need {LEAST_LENGTH} or more")
    if prompts.given is None:
        builtin = QUICK_PROMPTS if workload.quick else BUILTIN_PROMPTS
        given = [Given(p) if isinstance(p, str) else Given(p, p[0]["content"]) for p in builtin]
        longest = workload.length_limit(context) // 2
        served = (each for each in _encoded(engine, given) if not isinstance(each, Refusal))
        return [Encoded(each.tokens[-longest:]) for each in served]
    kept, unfit = [], []
    for number, each in enumerate(answers := _encoded(engine, prompts.given), 1):
        try:
            kept.append(_checked(number, each, info, workload))
        except UsageError as error:
            if not prompts.is_a_sample:
                raise
            unfit.append(error)
    if not kept:
        raise unfit[0]
    if unfit:
        notes.append(f"Left out {len(unfit):,} prompts that the engine cannot take: {unfit[0]}.")
    pairs = zip(prompts.given, answers, strict=True)
    if any(isinstance(g.prompt, Chat) and not getattr(a, "chat", True) for g, a in pairs):
        notes.append("The engine did not take the prompts' tools, so they were left out.")
    if any(each.json_schema for each in kept) and "json-schema" not in engine.describe().features:
        notes.append("The engine takes no JSON schema, so response_format was ignored.")
    return kept


def ensure_words_fit(prompts: Prompts, context: object, workload: Workload) -> None:
    """Before an engine starts."""
    for number, (prompt, *_) in enumerate(() if prompts.is_a_sample else prompts.given or (), 1):
        if isinstance(context, int) and context > 0 and isinstance(prompt, str):
            _ensure_fits(number, len(prompt.split()), "words", context, workload)


def _encoded(engine: Driver, given: Sequence[Given]) -> list[Encoded | Refusal]:
    found: dict[int, Encoded | Refusal] = {
        number: Encoded(each.prompt, None, each.json_schema)
        for number, each in enumerate(given)
        if isinstance(each.prompt, tuple)
    }

    def ask(prompts: dict[int, Prompt | Chat]) -> None:
        answers = engine.tokenize([*prompts.values()]) if prompts else []
        for (number, prompt), tokens in zip(prompts.items(), answers, strict=True):
            if isinstance(tokens, Refusal):
                found[number] = tokens
            else:
                chat = prompt if isinstance(prompt, Chat) else None
                found[number] = Encoded(tokens, chat, given[number].json_schema)

    # An engine without tools refuses a whole batch that has any.
    ask({n: g.prompt for n, g in enumerate(given) if isinstance(g.prompt, Chat)})
    ask({n: g.prompt for n, g in enumerate(given) if isinstance(g.prompt, str | list)})
    ask({n: g.plainer for n, g in enumerate(given) if g.plainer and isinstance(found[n], Refusal)})
    return [found[number] for number in range(len(given))]


def _checked(
    number: int, prompt: Encoded | Refusal, info: EngineInfo, workload: Workload
) -> Encoded:
    if isinstance(prompt, Refusal) or not prompt.tokens:
        cause = prompt.reason if isinstance(prompt, Refusal) else "it has no tokens"
        raise UsageError(f"cannot encode prompt {number} ({cause}): give it as plain text")
    if info.vocabulary_size and max(prompt.tokens) >= info.vocabulary_size:
        raise UsageError(
            f"prompt {number} has token {max(prompt.tokens)}, and the model only "
            f"{info.vocabulary_size}: encode it with the model's own tokenizer"
        )
    _ensure_fits(number, len(prompt.tokens), "tokens", info.max_model_len, workload)
    return prompt


def _ensure_fits(number: int, length: int, unit: str, context: int, workload: Workload) -> None:
    limit = workload.length_limit(context)
    name = "max_model_len" if limit == context else "--max-length"
    where = " in the engine's arguments" if limit == context else ""
    if length > limit - _LEAST_ROOM:
        raise UsageError(
            f"prompt {number} has {length} {unit}, and {name} {limit} leaves room for "
            f"{limit - _LEAST_ROOM}: shorten it, or raise {name}{where}"
        )
