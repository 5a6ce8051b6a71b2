"""JSON, tool calls and reasoning, streamed and not, with their end marks inside blocks."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._model.prompts import Encoded
from .._model.recording import RequestResponse
from .._model.requests import Chat, Request
from .._model.scenario import Submit
from .._model.scores import common_prefix
from .._oracles.lookup import offsets_of
from .._oracles.request_result import RequestResult
from . import _conversations as asked
from ._boundary import BOUNDARY_TOP, changed, hit_at
from ._check import Covered, Observed, Plan, Situation
from ._factory import Fields, RequestFactory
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

    def is_marked(self, response: RequestResponse, pieces: dict[int, str]) -> Iterable[int]:
        """The positions of the marks that the check is about."""
        return _closing_tags(response, lambda token: pieces.get(token, ""))

    def work(self, factory: RequestFactory) -> float:
        return 300 * factory.workload.repeats

    def occurred(self, observed: Observed) -> Covered:
        hit = {offset for r in observed.judged for offset in self._offsets(r, observed)}
        return hit_at(hit, observed, _REMEDY, self.mark)

    def without_requests(self, observed: Observed) -> Covered:
        return Covered("uncovered", "no chat fits: give the model a chat template, and room for it")

    def _offsets(self, result: RequestResult, observed: Observed) -> list[int]:
        response, rerun = result.response, result.reference.rerun
        if response.completion is None or rerun is None:
            return []
        offsets = observed.offsets_in(response)
        offsets = offsets[: common_prefix(response.tokens, rerun.finished.completion.tokens) + 1]
        return [offsets[n] for n in self.is_marked(response, observed.pieces) if n < len(offsets)]


class JsonSchema(Conversation):
    name = "json-schema"
    needs = frozenset({"json-schema"})
    parameters = frozenset({"json_schema"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """A plain question is answered in JSON only because the schema says so."""
        chats = [*_series(factory, asked.as_json), *_series(factory, asked.plain)[::3]]
        fields = _budget(factory) | {"json_schema": asked.SCHEMA}
        answered = yield from self.ask(_submits(factory, chats, fields, or_as_text=True))
        if _are_few(factory, answered, _end):
            steered = to_the_end_of_json(factory, [response.tokens for response in answered])
            yield from self.ask(_steered(factory, steered, or_as_text=True))
        yield from self.ask(_own(factory, [p for p in factory.given if p.json_schema]))

    def is_marked(self, response: RequestResponse, pieces: dict[int, str]) -> Iterable[int]:
        return _end(response)


class ToolCalls(Conversation):
    name = "tool-calls"
    needs = frozenset({"tools"})
    mark = "the end of a call"

    def plan(self, factory: RequestFactory) -> Plan[None]:
        chats = [*_series(factory, asked.one_call), *_series(factory, asked.two_calls)[::2]]
        answered = yield from self.ask(_submits(factory, chats, _budget(factory)))
        if _are_few(factory, answered, lambda e: self.is_marked(e, _pieces(factory, e))):
            steered = to_a_tool_call(factory, [response.tokens for response in answered])
            yield from self.ask(_steered(factory, steered))
        yield from self.ask(_own(factory, [p for p in factory.given if p.chat and p.chat.tools]))

    def is_marked(self, response: RequestResponse, pieces: dict[int, str]) -> Iterable[int]:
        texts = [pieces.get(token, "") for token in response.tokens]
        message = getattr(response.outcome, "message", None)
        call = _CALL.search("".join(texts))
        if not (message.calls if message else call):
            return []
        tags = super().is_marked(response, pieces)
        after = [n for n in tags if call and len("".join(texts[:n])) > call.start()]
        return after or _end(response)


class Reasoning(Conversation):
    name = "reasoning"
    needs = frozenset({"reasoning"})
    mark = "the end of the reasoning"

    def plan(self, factory: RequestFactory) -> Plan[None]:
        chats, budget = _series(factory, asked.plain), _budget(factory)
        free = yield from self.ask(_submits(factory, chats, {}))
        schema = budget | {"json_schema": asked.SCHEMA}
        bound = yield from self.ask(_submits(factory, chats[::2], schema))
        marked = [e for e in (*free, *bound) if _closing_tags(e, lambda t: factory.decode((t,)))]
        yield from self.ask(
            submit
            for number, response in enumerate(marked[: factory.workload.repeats // 2])
            for submit in _with_the_mark_drafted(factory, response, number)
        )

    def occurred(self, observed: Observed) -> Covered:
        covered = super().occurred(observed)
        is_met = not observed.offsets or any(_is_drafted(r, observed) for r in observed.judged)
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

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """The reasoning is likely to repeat the question, and so to run out inside a block."""
        chat = asked.plain(asked.LENGTHS[-1])
        budgets = range(6, 6 + factory.longest_block * (factory.workload.repeats // 2 + 1))
        batch = []
        for number, submit in enumerate(_submits(factory, [chat] * len(budgets), {})):
            request = replace(
                submit.request,
                thinking_token_budget=budgets[number],
                max_tokens=min(budgets[number] + 8, submit.request.max_tokens or 0),
                regex=_DIGITS if number % 3 == 2 else None,
            )
            batch.append(Submit(request))
        answered = yield from self.ask(batch)
        if _are_few(factory, answered, lambda e: self.is_marked(e, _pieces(factory, e))):
            yield from self.ask(changed(submit, to_go_on_reasoning(factory)) for submit in batch)

    def is_marked(self, response: RequestResponse, pieces: dict[int, str]) -> Iterable[int]:
        budget = response.request.thinking_token_budget or 0
        return [n for n in super().is_marked(response, pieces) if abs(n - budget) <= 2][:1]


def _series(factory: RequestFactory, chat: Callable[[int], Chat]) -> list[Chat]:
    """Each answer is a word longer than the last, so that the marks fall at every offset."""
    return [chat(count) for count in asked.LENGTHS[: 2 * factory.workload.repeats]]


def _are_few(
    factory: RequestFactory,
    answered: Sequence[RequestResponse],
    marks: Callable[[RequestResponse], Iterable[int]],
) -> bool:
    """Whether under a quarter had their mark, and that behind an accepted draft."""

    def has_it(response: RequestResponse) -> bool:
        places, answer = marks(response), response.completion
        if answer is None or not factory.capabilities.speculates:
            return any(True for _ in places)
        offsets = offsets_of(response.request.prompt, answer, factory.info)
        return any(any(offsets[place : place + 1]) for place in places)

    return not factory.is_text and 4 * sum(map(has_it, answered)) < len(answered)


def _pieces(factory: RequestFactory, response: RequestResponse) -> dict[int, str]:
    return {token: factory.decode((token,)) for token in set(response.tokens)}


def _steered(
    factory: RequestFactory, steered: Steered, or_as_text: bool = False
) -> Iterator[Submit]:
    for number, (chat, fields) in enumerate(steered):
        brief = dict.fromkeys(_budget(factory), 1 + number % 3)
        yield from _submits(factory, [chat], fields | brief, or_as_text, number)


def _budget(factory: RequestFactory) -> Fields:
    has_reasoning = "reasoning" in factory.capabilities.features
    return {"thinking_token_budget": _BUDGET} if has_reasoning else {}


def _submits(
    factory: RequestFactory,
    chats: Sequence[Chat],
    fields: Fields,
    or_as_text: bool = False,
    first: int = 0,
) -> Iterator[Submit]:
    is_parsed = "parsers" in factory.capabilities.features
    for number, chat in enumerate(chats, first):
        templated = factory.encode(chat)
        prompt = templated or (factory.encode(chat.messages[0]["content"]) if or_as_text else ())
        if prompt and len(prompt) + _LEAST_ROOM < factory.limit:
            given = _MANNERS[number % len(_MANNERS)] | fields | {"ignore_eos": False}
            sent = chat if is_parsed and templated else None
            yield Submit(factory.request(prompt, _LONGEST_ANSWER, chat=sent, **given))


def _is_drafted(result: RequestResult, observed: Observed) -> bool:
    """Whether a grammar had to begin within a block."""
    response, request = result.response, result.response.request
    if response.completion is None or not (request.regex or request.json_schema):
        return False
    offsets = observed.offsets_in(response)
    marks = _closing_tags(response, lambda token: observed.pieces.get(token, ""))[:1]
    return any(any(offsets[mark + 1 : mark + 2]) for mark in marks)


def _own(factory: RequestFactory, prompts: Sequence[Encoded]) -> Iterator[Submit]:
    """The user's requests, with their own tools and schemas."""
    is_parsed = "parsers" in factory.capabilities.features
    for number, (tokens, chat, schema) in enumerate(prompts[: 4 * factory.workload.repeats]):
        fields = _MANNERS[number % len(_MANNERS)] | _budget(factory) | {"ignore_eos": False}
        fields |= {"chat": chat if is_parsed else None, "json_schema": schema}
        yield Submit(factory.request(tokens, _LONGEST_ANSWER, **fields))


def _with_the_mark_drafted(
    factory: RequestFactory, earlier: RequestResponse, number: int
) -> Iterator[Submit]:
    """The end of the reasoning again, after a copy of it from which even n-grams draft the mark."""
    tokens = earlier.tokens
    mark = _closing_tags(earlier, lambda token: factory.decode((token,)))[0]
    copy = tokens[max(mark - _COPIED, 1) : mark + factory.longest_block]
    opening = factory.encode(factory.decode((tokens[mark],)).strip().replace("/", ""))[-1:]
    before = (earlier.request.prompt + tokens[:mark])[::-1]
    # The copy may make the model go on otherwise. A budget that ends there leaves it no choice.
    budgets = [None, *(before.index(token) for token in opening if token in before)]
    offsets = range(min(factory.longest_block, mark - factory.lead))
    for offset, budget in itertools.product(offsets, budgets):
        prompt = copy + earlier.request.prompt + tokens[: mark - factory.lead - offset]
        length = factory.lead + offset + 6
        if len(prompt) + length < factory.limit:
            manner = _MANNERS[(number + offset) % len(_MANNERS)]
            fields: Fields = manner | {"regex": _DIGITS, "thinking_token_budget": budget}
            request = Request(prompt=prompt, max_tokens=length, **fields)
            yield Submit(factory.within_reach(request))


def _closing_tags(response: RequestResponse, text_of: Callable[[int], str]) -> list[int]:
    return [n for n, token in enumerate(response.tokens) if CLOSING_TAG.fullmatch(text_of(token))]


def _end(response: RequestResponse) -> list[int]:
    """The last token of the text, and the EOS."""
    answer = response.completion
    has_ended = answer is not None and answer.finish_reason == "stop"
    return [*range(len(response.tokens))][-2:] if has_ended else []


CHECKS = (JsonSchema(), ToolCalls(), Reasoning(), ThinkingBudget())
