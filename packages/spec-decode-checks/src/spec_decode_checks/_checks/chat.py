"""JSON, tool calls and reasoning, streamed and not, with their end marks inside blocks."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._model.prompts import Encoded
from .._model.recording import Exchange
from .._model.requests import Chat, Request
from .._model.scenario import Submit
from .._model.scores import common_prefix
from .._oracles.judgement import Judgement
from .._oracles.lookup import offsets_of
from . import _conversations as asked
from ._boundary import BOUNDARY_TOP, changed, hit_at
from ._check import Covered, Observed, Plan, Situation
from ._material import Fields, Material
from ._steering import CLOSING_TAG, Steered, to_a_tool_call, to_go_on_reasoning, to_the_end_of_json

_CALL = re.compile(r"""["'=](save|show)\b""")
_LONGEST_ANSWER, _LEAST_ROOM = 160, 24
# A model that would reason for pages is made to get to its answer.
_BUDGET = 64
_COPIED = 10
_DIGITS = "[0-9]{3}"
_MANNERS: tuple[Fields, ...] = (
    {"stream": True},
    {"logprobs": BOUNDARY_TOP},
    {"stream": True, "logprobs": BOUNDARY_TOP},
    {"temperature": 1.0, "top_k": 1},
    {"temperature": 1.0, "top_k": 1, "stream": True},
)
_REMEDY = "use a model that follows a chat's instructions"


class Conversation(Situation):
    mark = "the end of the answer"

    def is_marked(self, exchange: Exchange, pieces: dict[int, str]) -> Iterable[int]:
        """The positions of the marks that the check is about."""
        return _closing_tags(exchange, lambda token: pieces.get(token, ""))

    def work(self, material: Material) -> float:
        return 300 * material.effort.repeats

    def occurred(self, observed: Observed) -> Covered:
        hit = {offset for j in observed.judged for offset in self._offsets(j, observed)}
        return hit_at(hit, observed, _REMEDY, self.mark)

    def without_requests(self, observed: Observed) -> Covered:
        return Covered("uncovered", "no chat fits: give the model a chat template, and room for it")

    def _offsets(self, judgement: Judgement, observed: Observed) -> list[int]:
        exchange, rerun = judgement.exchange, judgement.reference.rerun
        if exchange.completion is None or rerun is None:
            return []
        offsets = observed.offsets_in(exchange)
        offsets = offsets[: common_prefix(exchange.tokens, rerun.finished.completion.tokens) + 1]
        return [offsets[n] for n in self.is_marked(exchange, observed.pieces) if n < len(offsets)]


class JsonSchema(Conversation):
    name = "json-schema"
    needs = frozenset({"json-schema"})
    parameters = frozenset({"json_schema"})

    def plan(self, material: Material) -> Plan[None]:
        """A plain question is answered in JSON only because the schema says so."""
        chats = [*_series(material, asked.as_json), *_series(material, asked.plain)[::3]]
        fields = _budget(material) | {"json_schema": asked.SCHEMA}
        answered = yield from self.ask(_submits(material, chats, fields, or_as_text=True))
        if _are_few(material, answered, _end):
            steered = to_the_end_of_json(material, [exchange.tokens for exchange in answered])
            yield from self.ask(_steered(material, steered, or_as_text=True))
        yield from self.ask(_own(material, [p for p in material.given if p.json_schema]))

    def is_marked(self, exchange: Exchange, pieces: dict[int, str]) -> Iterable[int]:
        return _end(exchange)


class ToolCalls(Conversation):
    name = "tool-calls"
    needs = frozenset({"tools"})
    mark = "the end of a call"

    def plan(self, material: Material) -> Plan[None]:
        chats = [*_series(material, asked.one_call), *_series(material, asked.two_calls)[::2]]
        answered = yield from self.ask(_submits(material, chats, _budget(material)))
        if _are_few(material, answered, lambda e: self.is_marked(e, _pieces(material, e))):
            steered = to_a_tool_call(material, [exchange.tokens for exchange in answered])
            yield from self.ask(_steered(material, steered))
        yield from self.ask(_own(material, [p for p in material.given if p.chat and p.chat.tools]))

    def is_marked(self, exchange: Exchange, pieces: dict[int, str]) -> Iterable[int]:
        texts = [pieces.get(token, "") for token in exchange.tokens]
        message = getattr(exchange.outcome, "message", None)
        call = _CALL.search("".join(texts))
        if not (message.calls if message else call):
            return []
        tags = super().is_marked(exchange, pieces)
        after = [n for n in tags if call and len("".join(texts[:n])) > call.start()]
        return after or _end(exchange)


class Reasoning(Conversation):
    name = "reasoning"
    needs = frozenset({"reasoning"})
    mark = "the end of the reasoning"

    def plan(self, material: Material) -> Plan[None]:
        chats, budget = _series(material, asked.plain), _budget(material)
        free = yield from self.ask(_submits(material, chats, {}))
        schema = budget | {"json_schema": asked.SCHEMA}
        bound = yield from self.ask(_submits(material, chats[::2], schema))
        marked = [e for e in (*free, *bound) if _closing_tags(e, lambda t: material.decode((t,)))]
        yield from self.ask(
            submit
            for number, exchange in enumerate(marked[: material.effort.repeats // 2])
            for submit in _with_the_mark_drafted(material, exchange, number)
        )

    def occurred(self, observed: Observed) -> Covered:
        covered = super().occurred(observed)
        is_met = not observed.offsets or any(_is_drafted(j, observed) for j in observed.judged)
        if covered.status != "passed" or is_met:
            return covered
        return Covered(
            "uncovered", f"no accepted draft held {self.mark} before a grammar: {_REMEDY}"
        )


class ThinkingBudget(Conversation):
    name = "thinking-budget"
    needs = frozenset({"reasoning"})
    parameters = frozenset({"thinking_token_budget"})
    mark = "the budget"

    def plan(self, material: Material) -> Plan[None]:
        """The reasoning is likely to repeat the question, and so to run out inside a block."""
        chat = asked.plain(asked.LENGTHS[-1])
        budgets = range(6, 6 + material.longest_block * (material.effort.repeats // 2 + 1))
        batch = []
        for number, submit in enumerate(_submits(material, [chat] * len(budgets), {})):
            request = replace(
                submit.request,
                thinking_token_budget=budgets[number],
                max_tokens=min(budgets[number] + 8, submit.request.max_tokens or 0),
                regex=_DIGITS if number % 3 == 2 else None,
            )
            batch.append(Submit(request))
        answered = yield from self.ask(batch)
        if _are_few(material, answered, lambda e: self.is_marked(e, _pieces(material, e))):
            yield from self.ask(changed(submit, to_go_on_reasoning(material)) for submit in batch)

    def is_marked(self, exchange: Exchange, pieces: dict[int, str]) -> Iterable[int]:
        budget = exchange.request.thinking_token_budget or 0
        return [n for n in super().is_marked(exchange, pieces) if abs(n - budget) <= 2][:1]


def _series(material: Material, chat: Callable[[int], Chat]) -> list[Chat]:
    """Each answer is a word longer than the last, so that the marks fall at every offset."""
    return [chat(count) for count in asked.LENGTHS[: 2 * material.effort.repeats]]


def _are_few(
    material: Material, answered: Sequence[Exchange], marks: Callable[[Exchange], Iterable[int]]
) -> bool:
    """Whether under a quarter had their mark, and that behind an accepted draft."""

    def has_it(exchange: Exchange) -> bool:
        places, answer = marks(exchange), exchange.completion
        if answer is None or not material.capabilities.speculates:
            return any(True for _ in places)
        offsets = offsets_of(exchange.request.prompt, answer, material.info)
        return any(any(offsets[place : place + 1]) for place in places)

    return not material.is_text and 4 * sum(map(has_it, answered)) < len(answered)


def _pieces(material: Material, exchange: Exchange) -> dict[int, str]:
    return {token: material.decode((token,)) for token in set(exchange.tokens)}


def _steered(material: Material, steered: Steered, or_as_text: bool = False) -> Iterator[Submit]:
    for number, (chat, fields) in enumerate(steered):
        brief = dict.fromkeys(_budget(material), 1 + number % 3)
        yield from _submits(material, [chat], fields | brief, or_as_text, number)


def _budget(material: Material) -> Fields:
    has_reasoning = "reasoning" in material.capabilities.features
    return {"thinking_token_budget": _BUDGET} if has_reasoning else {}


def _submits(
    material: Material,
    chats: Sequence[Chat],
    fields: Fields,
    or_as_text: bool = False,
    first: int = 0,
) -> Iterator[Submit]:
    is_parsed = "parsers" in material.capabilities.features
    for number, chat in enumerate(chats, first):
        templated = material.encode(chat)
        prompt = templated or (material.encode(chat.messages[0]["content"]) if or_as_text else ())
        if prompt and len(prompt) + _LEAST_ROOM < material.limit:
            given = _MANNERS[number % len(_MANNERS)] | fields | {"ignore_eos": False}
            sent = chat if is_parsed and templated else None
            yield Submit(material.request(prompt, _LONGEST_ANSWER, chat=sent, **given))


def _is_drafted(judgement: Judgement, observed: Observed) -> bool:
    """Whether a grammar had to begin within a block."""
    exchange, request = judgement.exchange, judgement.exchange.request
    if exchange.completion is None or not (request.regex or request.json_schema):
        return False
    offsets = observed.offsets_in(exchange)
    marks = _closing_tags(exchange, lambda token: observed.pieces.get(token, ""))[:1]
    return any(any(offsets[mark + 1 : mark + 2]) for mark in marks)


def _own(material: Material, prompts: Sequence[Encoded]) -> Iterator[Submit]:
    """The user's requests, with their own tools and schemas."""
    is_parsed = "parsers" in material.capabilities.features
    for number, (tokens, chat, schema) in enumerate(prompts[: 4 * material.effort.repeats]):
        fields = _MANNERS[number % len(_MANNERS)] | _budget(material) | {"ignore_eos": False}
        fields |= {"chat": chat if is_parsed else None, "json_schema": schema}
        yield Submit(material.request(tokens, _LONGEST_ANSWER, **fields))


def _with_the_mark_drafted(material: Material, earlier: Exchange, number: int) -> Iterator[Submit]:
    """The end of the reasoning again, after a copy of it from which even n-grams draft the mark."""
    tokens = earlier.tokens
    mark = _closing_tags(earlier, lambda token: material.decode((token,)))[0]
    copy = tokens[max(mark - _COPIED, 1) : mark + material.longest_block]
    opening = material.encode(material.decode((tokens[mark],)).strip().replace("/", ""))[-1:]
    before = (earlier.request.prompt + tokens[:mark])[::-1]
    # The copy may make the model go on otherwise. A budget that ends there leaves it no choice.
    budgets = [None, *(before.index(token) for token in opening if token in before)]
    offsets = range(min(material.longest_block, mark - material.lead))
    for offset, budget in itertools.product(offsets, budgets):
        prompt = copy + earlier.request.prompt + tokens[: mark - material.lead - offset]
        length = material.lead + offset + 6
        if len(prompt) + length < material.limit:
            manner = _MANNERS[(number + offset) % len(_MANNERS)]
            fields: Fields = manner | {"regex": _DIGITS, "thinking_token_budget": budget}
            request = Request(prompt=prompt, max_tokens=length, **fields)
            yield Submit(material.within_reach(request))


def _closing_tags(exchange: Exchange, text_of: Callable[[int], str]) -> list[int]:
    return [n for n, token in enumerate(exchange.tokens) if CLOSING_TAG.fullmatch(text_of(token))]


def _end(exchange: Exchange) -> list[int]:
    """The last token of the text, and the EOS."""
    answer = exchange.completion
    has_ended = answer is not None and answer.finish_reason == "stop"
    return [*range(len(exchange.tokens))][-2:] if has_ended else []


CHECKS = (JsonSchema(), ToolCalls(), Reasoning(), ThinkingBudget())
