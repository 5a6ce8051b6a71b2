"""Valid requests with given tags: new ones, and earlier ones with a parameter aimed at a token."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Collection

from msgspec.structs import replace

from .._checks import _conversations as asked
from .._checks._boundary import boundary_at
from .._checks._factory import Fields, RequestFactory
from .._model.images import question_about
from .._model.parameters import Boundary
from .._model.recording import RequestResponse
from .._model.requests import (
    BANS,
    COLD,
    PARAMETERS,
    TOP,
    UNMODELLED,
    Chat,
    Request,
    Tokens,
    aimed_at,
    fields_set,
    is_deterministic,
    scored_from,
    without_prompt_scores,
)
from .._model.side import Feature
from .._oracles.lookup import offsets_of

VALUES = {name: row.values for name, row in PARAMETERS.items() if row.values and row.chance}
TARGETED = (*(name for name, row in PARAMETERS.items() if row.at), "max_tokens")
CHATS: dict[str, Feature] = {
    "json_schema": "json-schema",
    "tools": "tools",
    "reasoning": "reasoning",
    "thinking_token_budget": "reasoning",
    "image": "images",
}
# Tags that are no parameter.
DRAWN = "drawn"
DETERMINISTIC = "deterministic"
SILENT = "silent"
SEED = "seed"
EOS = "eos"
LORA = "lora"
LONG_OUTPUT, LONG_PROMPT, MARK, CONTEXT_END = "long output", "long prompt", "mark", "context end"
REHEARSED, SHARED_PREFIX, NEXT_TURN = "rehearsed", "shared prefix", "next turn"
# A scheduler may treat a request that has one token to compute as one that decodes.
ONE_TOKEN = "one token to compute"
LONG_LISTS = "long lists"
SCORED_IN_PART = "prompt_logprob_start"

TEMPERATURES = (0.3, 0.5, 0.7, 1.0, 1.0, 1.3)
# On a CPU, vLLM crashes on a seeded prompt that is prefilled in chunks, speculating or not.
SEEDED_PROMPT = 12
_NEEDS_ITS_OWN_PROMPT = {DRAWN, LONG_OUTPUT, LONG_PROMPT, MARK, SHARED_PREFIX, NEXT_TURN, ONE_TOKEN}
_KEPT_ANSWERS = 300
_THINKING = 64
_COPIED = 10
# Engines keep such lists in buffers of a fixed width.
_LIST_LENGTHS = (33, 64, 128, 257, 1024, 1025)
_NO_WORDS = ["zq" + "".join(end) for end in itertools.product("bcdfghjkvwx", repeat=3)]
# It never comes, but a stream holds text back for it.
_IDLE_STOP = "Observation:"


class RequestGenerator:
    def __init__(self, factory: RequestFactory, chance: random.Random) -> None:
        self._factory, self._chance = factory, chance
        self._answers: deque[RequestResponse] = deque(maxlen=_KEPT_ANSWERS)
        self._long_answers: deque[RequestResponse] = deque(maxlen=3)

    def remember(self, response: RequestResponse) -> None:
        """A request with one right answer will give it again, and so can be aimed at."""
        request, length = response.request, len(response.tokens)
        if request.chat is None and request.max_tokens is not None and length > 2:
            block = self._factory.kv_block
            if len(request.prompt) // block < (len(request.prompt) + length - 1) // block:
                self._long_answers.append(response)
            is_plain = request.logprobs_mode == "raw_logprobs" and request.seed is None
            if (
                is_deterministic(request)
                and is_plain
                and length < 200
                and len(request.prompt) < 400
            ):
                self._answers.append(response)

    @property
    def awaits_a_turn(self) -> bool:
        """An answer has filled a block of the cache, which may soon be gone."""
        return bool(self._long_answers)

    def make(self, tags: Collection[str], offset: int) -> Request | None:
        if chat := next((tag for tag in CHATS if tag in tags), None):
            request = self._chat(chat, tags)
        elif (
            {REHEARSED, *TARGETED} & {*tags}
            and not _NEEDS_ITS_OWN_PROMPT & {*tags}
            and self._answers
        ):
            request = self._targeted(tags, offset)
        else:
            request = self._new(tags, offset)
        if request and LONG_LISTS in tags:
            request = self._with_long_lists(request)
        return request and self._factory.within_reach(request)

    def _with_long_lists(self, request: Request) -> Request:
        """Its own entries come last, where an engine that cuts a list loses them."""
        length = self._chance.choice(_LIST_LENGTHS)
        known = max(sum(self._factory.english, request.prompt))
        ids = [token for token in range(known, 0, -1) if token not in request.prompt][:length]
        # A buffer may also be for the tokens of all entries together.
        times = self._chance.choice((1, 8)) if length < 128 else 1
        words = [word * times for word in _NO_WORDS]
        fillers: Fields = {
            "allowed_token_ids": (request.allowed_token_ids or ())[:1] * length,
            "stop_token_ids": ids,
            "stop": words,
            "bad_words": words,
        }
        fields: Fields = {
            name: (*filler[: max(length - len(own), 0)], *own)
            for name, filler in fillers.items()
            if (own := getattr(request, name))
        }
        if bias := request.logit_bias:
            others = [token for token in ids if token not in bias][: length - len(bias)]
            fields["logit_bias"] = dict.fromkeys(others, 0.0) | bias
        return replace(request, **fields)

    def _new(self, tags: Collection[str], offset: int) -> Request:
        factory, chance = self._factory, self._chance
        fields = self._manner(tags) | self._parameters(tags)
        fields["ignore_eos"] = EOS not in tags
        length = chance.randint(24, 64) if DRAWN in tags else chance.randint(6, 40)
        if LONG_OUTPUT in tags:
            length = chance.choice(
                (150, 300, 300, 700, 1100)[: 3 if factory.workload.quick else None]
            )
        prompt = self._prompt(tags, offset)
        if SEED in tags:
            prompt, fields["seed"] = prompt[-SEEDED_PROMPT:], chance.getrandbits(30)
        if DRAWN in tags:
            # They are aimed at the prompt's last token.
            boundary = boundary_at(factory, sum(factory.english, prompt[-64:]), prompt[-1:], 0)
            fields |= aimed_at(boundary, *(n for n in TARGETED if n in tags and n in PARAMETERS))
            fields["ignore_eos"] &= "regex" not in fields
            # Fewer than top-k keeps, where no other parameter could leave none.
            if _BINDING & fields.keys() == {"allowed_token_ids"} and chance.random() < 0.5:
                fields["allowed_token_ids"] = fields["allowed_token_ids"][: chance.randint(2, 5)]
        if ONE_TOKEN in tags and not {DRAWN, SEED, CONTEXT_END} & {*tags}:
            cached = factory.filler(min(factory.kv_block + 1, factory.limit - 8))
            prompt = chance.choice((prompt[-1:], cached))
            fields |= {"prompt_logprobs": 1} if chance.random() < 0.3 else {}
        if 1 < len(prompt) < 4 or "lora" in fields or CONTEXT_END in tags:
            fields.pop("prompt_logprob_token_ids", None)
            fields.pop("prompt_logprobs", None)
        if CONTEXT_END in tags and SEED not in tags:
            return Request(prompt=prompt, max_tokens=None, **fields)
        request = factory.request(prompt, length, **fields)
        if SCORED_IN_PART in tags and (last := len(request.prompt) - 2) > 2 and not request.lora:
            start = chance.choice((last, chance.randint(1, last)))
            return replace(request, prompt_logprobs=3, **scored_from(start))
        return request

    def _prompt(self, tags: Collection[str], offset: int) -> Tokens:
        factory, chance = self._factory, self._chance
        limit, block = factory.limit, factory.kv_block
        text = chance.choice(factory.continued)
        accepted = (
            chance.choice(factory.accepted_blocks[:24]).prompt if factory.accepted_blocks else text
        )
        ending = chance.choice((accepted, accepted, accepted, text, chance.choice(factory.prompts)))
        ending = ending[-min(limit // 3, chance.choice((16, 40, 80))) :]
        if CONTEXT_END in tags:
            return factory.padded(accepted, limit - factory.lead - offset - 1, accepted)
        if MARK in tags:
            layout = factory.capabilities.layout
            marks = [2**n for n in range(5, 12)] + [block, 2 * block, layout.sliding_window or 0]
            fitting = [m for m in (*marks, layout.drafter_context or 0) if 8 < m < limit - 8]
            length = chance.choice(fitting or [limit // 2]) - factory.lead - offset - 1
            return factory.padded(accepted, length, accepted)
        if LONG_PROMPT in tags:
            length = int(chance.triangular(limit // 8, limit - 24, 0)) % 8192 + 4
            return factory.padded(ending, length, start=chance.randrange(1000))
        if NEXT_TURN in tags and self._long_answers:
            turn = self._long_answers.pop()
            return (turn.request.prompt + turn.tokens + ending[-chance.randint(1, 10) :])[
                : limit - 8
            ]
        if {SHARED_PREFIX, NEXT_TURN, SCORED_IN_PART} & {*tags}:
            length = min(block * chance.randint(1, 3) + chance.randint(-12, 20), limit - 24)
            return factory.padded(ending[-20:], max(length, 8), start=101)
        return ending[-12:] if LONG_OUTPUT in tags else ending

    def _targeted(self, tags: Collection[str], offset: int) -> Request:
        factory, chance = self._factory, self._chance
        earlier, position = self._target(tags, offset)
        request, tokens = earlier.request, earlier.tokens
        given = fields_set(request)
        is_bound = request.json_schema or (request.regex and not request.regex.endswith("*"))
        remembers = given & {*UNMODELLED, "presence_penalty", "frequency_penalty"} - {"lora"}
        if REHEARSED in tags or not (remembers or chance.random() < 0.3):
            # The prompt ends where that step began, after a copy from which n-grams draft it.
            start = max(position - offset - factory.lead, 0)
            whole = request.prompt + tokens
            at = len(request.prompt) + start
            copy = whole[max(at - _COPIED, 0) : at + factory.longest_block + 2]
            prompt = (copy if REHEARSED in tags else ()) + whole[:at]
            if is_bound or request.thinking_token_budget is not None:
                request = replace(request, regex=None, json_schema=None, thinking_token_budget=None)
                is_bound = False
            request = replace(request, prompt=prompt[-(factory.limit - 24) :], min_tokens=0)
            tokens, position = tokens[start:], position - start
        boundary = boundary_at(
            factory, sum(factory.english, request.prompt[-64:]), tokens, position
        )
        names = [name for name in TARGETED if name in tags]
        if is_bound:
            names = [name for name in names if name in ("stop", "max_tokens")]
        room = factory.limit - len(request.prompt) - 1
        fields: Fields = {"max_tokens": min(position + chance.randint(2, 8), room)}
        for name in names:
            fields |= self._value_at(
                name, boundary, alone=not (given | {*names}) & _BINDING - {name}
            )
        fields |= {"stream": "stream" in tags, "logprobs": None if SILENT in tags else 10}
        request = replace(without_prompt_scores(request), n=1, **fields)
        return replace(request, min_tokens=min(request.min_tokens, request.max_tokens or 0))

    def _target(self, tags: Collection[str], offset: int) -> tuple[RequestResponse, int]:
        """An earlier answer with as many of the tags as can be found, and a token at the offset."""
        chance, factory = self._chance, self._factory

        def fit(response: RequestResponse) -> tuple[float, RequestResponse, int]:
            answer, request = response.completion, response.request
            offsets = offsets_of(request.prompt, answer, factory.info) if answer else [0]
            places = [n for n, at in enumerate(offsets) if at == offset and n]
            shared = len(fields_set(request) & {*tags}) - 0.3 * len(fields_set(request) - {*tags})
            if REHEARSED in tags and answer is not None:
                marks = [n for n, t in enumerate(answer.tokens) if "</" in factory.decode((t,))]
                marks += [len(offsets) - 1] * (answer.finish_reason == "stop")
                if marks := [n for n in marks if n > offset]:
                    return 4 + chance.random(), response, chance.choice(marks)
            position = chance.choice(places[:3] or range(1, len(offsets)))
            return 3 * bool(places) + shared + chance.random(), response, position

        some = chance.sample([*self._answers], min(len(self._answers), 12))
        return max(map(fit, some), key=lambda found: found[0])[1:]

    def _value_at(self, name: str, boundary: Boundary, alone: bool) -> Fields:
        position, chance = len(boundary.earlier), self._chance
        if name == "max_tokens":
            return {name: position + 1}
        if name == "min_tokens":
            return aimed_at(boundary, name) | {name: position + chance.randint(0, 1)}
        if name == "regex":
            # One that ends could leave no token beside another parameter that forbids some.
            has_reasoning = "reasoning" in self._factory.capabilities.features
            ends = alone and has_reasoning and chance.random() < 0.7
            return {
                name: "[0-9]{3}" if ends else PARAMETERS[name].value_at(boundary),
                "ignore_eos": False,
            }
        return aimed_at(boundary, name)

    def _chat(self, kind: str, tags: Collection[str]) -> Request | None:
        factory, chance = self._factory, self._chance
        features = factory.capabilities.features
        makers: dict[str, tuple[Callable[[int], Chat], ...]] = {
            "json_schema": (asked.as_json, asked.plain),
            "tools": (asked.one_call, asked.two_calls),
            "image": (question_about, lambda number: question_about(number, 0)),
        }
        chat = chance.choice(makers.get(kind, (asked.plain,)))(chance.choice(asked.LENGTHS))
        prompt = factory.encode(chat)
        if not prompt or len(prompt) + 24 >= factory.limit:
            return None
        fields = self._manner({*tags} - {DRAWN}) | {"ignore_eos": False, "stream": "stream" in tags}
        if kind == "image" or "parsers" in features:
            fields["chat"] = chat
        if "stop" in tags:
            fields["stop"] = (_IDLE_STOP,)
        if kind == "thinking_token_budget":
            fields[kind] = chance.randint(0, 24)
        elif "reasoning" in features and kind != "reasoning":
            fields["thinking_token_budget"] = _THINKING
        if kind == "json_schema" or (kind != "image" and kind != "tools" and "regex" in tags):
            fields["json_schema"] = chance.choice(
                (asked.SCHEMA, chance.choice(asked.OTHER_SCHEMAS))
            )
        return factory.request(prompt, 24 if kind == "image" else 120, **fields)

    def _manner(self, tags: Collection[str]) -> Fields:
        chance = self._chance
        top = None if SILENT in tags else TOP if DRAWN in tags else chance.choice((1, 5, 10, TOP))
        if DRAWN in tags:
            return {"logprobs": top, "temperature": chance.choice(TEMPERATURES)}
        deterministic: Fields = chance.choice(
            ({"temperature": COLD}, {"temperature": 1.0, "top_k": 1})
        )
        return {"logprobs": top} | (deterministic if DETERMINISTIC in tags else {})

    def _parameters(self, tags: Collection[str]) -> Fields:
        names = [name for name in VALUES if name in tags]
        if DRAWN not in tags:
            kept = {"n"} if DETERMINISTIC in tags else set()
            names = [name for name in names if name in kept or not PARAMETERS[name].needs_sampling]
        fields = {name: self._chance.choice(VALUES[name]) for name in names}
        fields |= {"stream": True} if "stream_interval" in fields else {}
        return fields | (
            {"lora": self._chance.choice(self._factory.adapters)} if LORA in tags else {}
        )


_BINDING = {"regex", "allowed_token_ids", "min_tokens", *BANS}
