"""The requests of one scenario on their way through vLLM's `LLMEngine`."""

import itertools
import time
from typing import Any

from jinja2 import TemplateError

from ...._model.errors import EngineCrash
from ...._model.requests import Refusal, Request
from ...._model.scenario import Aborted, Chunk, Counted, Event, Refused
from .answers import Answer, Expectations
from .inputs import prepare
from .internals import block_pool, client_error
from .params import script_fields

# After this many steps without a token, what an exhausted cache left is too little for one request.
_STALLED = 500
# A request may wait for its grammar while the engine steps in vain.
_SECONDS_IN_VAIN = 30


class InFlight:
    def __init__(self, llm: Any, name: int, expected: Expectations) -> None:
        self._llm, self._expected, self._cache_bound = llm, expected, expected.cache_bound
        self._engine = llm.llm_engine
        self._name = name
        self._numbers = itertools.count()
        self._answers: dict[int, Answer] = {}
        self._running: set[int] = set()
        self._taken_blocks: list[Any] = []
        self._idle_steps, self._idle_since = 0, time.monotonic()
        self._prompt_tokens = 0
        self.outputs: dict[int, Any] = {}
        self.events: list[Event] = []

    def submit(self, request: Request) -> None:
        number = len(self._answers)
        self._answers[number] = Answer(request, self._expected)
        limit = request.max_tokens or self._engine.model_config.max_model_len
        refusal: Refusal | None
        if request.chat and request.chat.tools:
            next(self._numbers)
            # A server's tool parser may change what is generated.
            refusal = Refusal("only a server parses tool calls")
        else:
            refusal = self.add(script_fields(request) | {"max_tokens": limit})
        self.events += [Refused(number, refusal.reason)] if refusal else []

    def add(self, fields: dict[str, Any]) -> Refusal | None:
        number, unfinished = next(self._numbers), self._engine.get_num_unfinished_requests()
        try:
            arguments = prepare(self._llm, fields)
            self._engine.add_request(self._id(number), **arguments)
        except (ValueError, TypeError, TemplateError, client_error()) as error:
            if isinstance(error, TypeError) and "nexpected keyword" not in str(error):
                raise
            # vLLM has validated and taken this one, so the error is of its core.
            if self._engine.get_num_unfinished_requests() > unfinished:
                raise
            return Refusal(str(error))
        prompt = arguments["prompt"]["prompt_token_ids"]
        for _ in range(fields.get("n", 1)):
            scope = self._cache_bound.add((fields.get("cache_salt"), fields.get("lora")), prompt)
        if number in self._answers:
            self._answers[number].scope_after_the_prompt = scope
        self._prompt_tokens += len(prompt) * fields.get("n", 1)
        self._running.add(number)
        return None

    def wait(self, number: int, tokens: int) -> None:
        while number in self._running and self._answers[number].length < tokens and self._step():
            pass

    def abort(self, number: int) -> None:
        if number in self._running:
            self._engine.abort_request([self._id(number)])
            self._running.remove(number)
            self.events.append(Aborted(number))

    def exhaust_kv_cache(self) -> None:
        if (pool := block_pool(self._engine)) is not None:
            self._taken_blocks += pool.get_new_blocks(pool.get_num_free_blocks())

    def finish(self) -> None:
        while self._step():
            pass
        self._give_blocks_back()

    def counted(self) -> Counted:
        results = self.outputs.values()
        preemptions = [getattr(result.metrics, "num_preemptions", None) for result in results]
        return Counted(
            cached_tokens=sum(result.num_cached_tokens or 0 for result in results),
            preemptions=None if None in preemptions else sum(filter(None, preemptions)),
        )

    def _give_blocks_back(self) -> None:
        if self._taken_blocks:
            block_pool(self._engine).free_blocks(self._taken_blocks)
            self._taken_blocks = []

    def _id(self, number: int) -> str:
        return f"{self._name}.{number}"

    def _step(self) -> bool:
        if not self._engine.has_unfinished_requests():
            return False
        results = self._engine.step()
        self._idle_steps = 0 if results else self._idle_steps + 1
        if self._idle_steps == 1:
            self._idle_since = time.monotonic()
        if self._idle_steps == _STALLED:
            self._give_blocks_back()
        # Each step of a prefill takes a token at least, and a preemption may undo them.
        is_stuck = self._idle_steps > 2 * (_STALLED + self._prompt_tokens)
        if is_stuck and time.monotonic() - self._idle_since > _SECONDS_IN_VAIN:
            raise EngineCrash(f"no answer in {_SECONDS_IN_VAIN} s of steps that give no token")
        for result in results:
            number = int(result.request_id.partition(".")[2])
            if (answer := self._answers.get(number)) is not None:
                new = answer.take(result)
                self.events += [Chunk(number, new)] if answer.request.stream else []
                self.events += [answer.outcome(number)] if result.finished else []
            if result.finished:
                self._running.discard(number)
                self.outputs[number] = result
        return True
