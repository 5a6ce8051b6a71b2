"""The requests of one scenario on their way through vLLM's `LLMEngine`."""

import itertools
from typing import Any

from jinja2 import TemplateError

from ...._model.requests import Chat, Refusal, Request, Tokens
from ...._model.scenario import Aborted, Chunk, Counted, Event, Refused
from .answers import Answer
from .internals import block_pool, client_error, rendered
from .params import grammar_fields, sampling_fields

# After this many steps without a token, what an exhausted cache left is too little for one request.
_STALLED = 500


class InFlight:
    def __init__(self, llm: Any, name: int) -> None:
        self._llm = llm
        self._engine = llm.llm_engine
        self._name = name
        self._numbers = itertools.count()
        self._answers: dict[int, Answer] = {}
        self._running: set[int] = set()
        self._taken_blocks: list[Any] = []
        self._idle_steps = 0
        self.outputs: dict[int, Any] = {}
        self.events: list[Event] = []

    def submit(self, request: Request) -> None:
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

        number = len(self._answers)
        self._answers[number] = Answer(request)
        fields = sampling_fields(request)
        fields["max_tokens"] = request.max_tokens or self._engine.model_config.max_model_len
        if grammar := grammar_fields(request):
            fields["structured_outputs"] = StructuredOutputsParams(**grammar)
        if request.stream:
            fields["output_kind"] = RequestOutputKind.DELTA
        adapter = request.lora and LoRARequest("adapter", 1, request.lora)
        if refusal := self.add(request.chat or request.prompt, fields, adapter):
            self.events.append(Refused(number, refusal.reason))

    def add(
        self, prompt: Tokens | Chat, fields: dict[str, Any], adapter: Any = None
    ) -> Refusal | None:
        from vllm import SamplingParams

        number = next(self._numbers)
        if isinstance(prompt, Chat) and prompt.tools:
            # A server's tool parser may change what is generated.
            return Refusal("only a server parses tool calls")
        try:
            given = (
                rendered(self._llm, prompt)
                if isinstance(prompt, Chat)
                else {"prompt_token_ids": list(prompt)}
            )
            params = SamplingParams(**fields, flat_logprobs=True)
            self._engine.add_request(self._id(number), given, params, lora_request=adapter)
        except (ValueError, TemplateError, client_error()) as error:
            return Refusal(str(error))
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
        if self._idle_steps == _STALLED:
            self._give_blocks_back()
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
