"""The model's own output, cut into the pieces from which further requests are made."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .._model.prompts import Encoded
from .._model.recording import RequestResponse
from .._model.requests import (
    IN_THE_PROTOCOL,
    NEGATED,
    TOP,
    Chat,
    Completion,
    Request,
    Tokens,
    with_at_most,
)
from .._model.scenario import Submit
from .._model.side import Identity
from .._model.workload import Workload
from .._oracles.lookup import blocks_of

Fields = dict[str, Any]

# Without speculation a step is one token, so boundaries are spread over runs of this many.
_PLAIN_RUN = 4
# In text no step shows, so they are spread over so many of an answer's first characters.
_TEXT_RUN = 24
_USUAL_KV_BLOCK = 16
_SHORT_PROMPT = 80
# Unlike neighbours show state that passes from one request, or its slot, to another.
_MANNERS: tuple[Fields, ...] = (
    {"logprobs": 5},
    {"temperature": 0.9, "logprobs": TOP},
    {"repetition_penalty": 1.15, "logprobs": 5},
    {},
    {"temperature": 0.7, "top_k": 8},
)


class Tokenizer(Protocol):
    def decode(self, span: Tokens) -> str: ...

    def encode(self, prompt: str | Chat) -> Tokens:
        """Empty if the engine cannot."""


@dataclass(frozen=True)
class AcceptedBlock:
    """A prompt cut so that the engine's first verification emits one known block."""

    prompt: Tokens
    expected: Tokens
    block: int


class RequestFactory:
    def __init__(
        self,
        identity: Identity,
        workload: Workload,
        prompts: Sequence[Encoded],
        tokenizer: Tokenizer,
        baseline: Sequence[RequestResponse] = (),
    ) -> None:
        self.info = identity.info
        self.capabilities = identity.capabilities
        self.is_text = identity.capabilities.is_text_only
        self.english = identity.probes
        self.workload = workload
        self.given = prompts
        self.prompts = [prompt.tokens for prompt in prompts]
        self.decode, self.encode = tokenizer.decode, tokenizer.encode
        self.sampled_tokens = 0  # that the checks so far were given, and the sampling tests weigh
        self.limit = workload.length_limit(self.info.max_model_len)
        # What a request needs for its answer to show each step.
        is_summed = "draft-totals" in self.capabilities.features
        self.stepwise: Fields = {"stream": True} if is_summed and not self.is_text else {}
        endings = ["", *[NEGATED] * ("second-lora" in self.capabilities.features)]
        self.adapters = [workload.lora + ending for ending in endings] if workload.lora else []
        self.token_budget = identity.setup.defaults.get("max_num_batched_tokens")
        self.kv_block = self.capabilities.layout.block_size or _USUAL_KV_BLOCK
        outputs = [
            (response.request.prompt, answer, self.blocks(response.request.prompt, answer))
            for response in baseline
            if (answer := response.completion) is not None and answer.tokens
        ]
        # Prompts with their greedy continuation, which is where models repeat themselves.
        self.continued = [prompt + answer.tokens for prompt, answer, _ in outputs] or self.prompts
        # vLLM emits one token from the prefill before it drafts; transformers drafts at once.
        self.lead = int(all(blocks[0] == 1 for _, _, blocks in outputs))
        self.longest_block = max((max(blocks) for _, _, blocks in outputs), default=1)
        by_prompt = [self.accepted_blocks_of(prompt, answer) for prompt, answer, _ in outputs]
        mixed = (w for group in itertools.zip_longest(*by_prompt) for w in group if w is not None)
        distinct = {accepted.expected[: self.lead + accepted.block]: accepted for accepted in mixed}
        self.accepted_blocks = sorted(distinct.values(), key=lambda accepted: -accepted.block)

    def blocks(self, prompt: Tokens, answer: Completion) -> Tokens:
        if self.is_text:
            return (min(len(answer.tokens), _TEXT_RUN),)
        if self.capabilities.speculates:
            return blocks_of(prompt, answer, self.info)
        return (1, *[_PLAIN_RUN] * ((len(answer.tokens) - 1) // _PLAIN_RUN))

    def accepted_blocks_of(self, prompt: Tokens, answer: Completion) -> list[AcceptedBlock]:
        blocks = self.blocks(prompt, answer)
        starts = itertools.accumulate(blocks, initial=0)
        return [
            AcceptedBlock(
                prompt + answer.tokens[: start - self.lead],
                answer.tokens[start - self.lead :],
                size,
            )
            for start, size in zip(starts, blocks, strict=False)
            if size > 1 and start >= self.lead
        ]

    def request(self, prompt: Tokens, max_tokens: int, **fields: Any) -> Request:
        if self.is_text:
            fields = {k: v for k, v in fields.items() if k in IN_THE_PROTOCOL | {"ignore_eos"}}
        if fields.get("regex") and "reasoning" in self.capabilities.features:
            prompt = self._after_reasoning(prompt)
        return self.within_reach(fitted(self.limit, prompt, max_tokens, **fields))

    def _after_reasoning(self, prompt: Tokens) -> Tokens:
        """A grammar applies only if the prompt's last tag closes the reasoning."""
        opening, closing = self.encode("<think>")[-1:], self.encode("</think>")[-1:]
        # The model's own output may have opened it. `fitted` must not cut the tag off.
        kept = tuple(token for token in prompt if token not in opening)
        return closing + kept[-(self.limit - 3) :]

    def varied(self, number: int, prompt: Tokens, max_tokens: int, **fields: Any) -> Submit:
        """Each number gives other sampling parameters."""
        manner = _MANNERS[number % len(_MANNERS)]
        if "repetition_penalty" in manner and "steps" in self.capabilities.features:
            # This one also tells the output from the prompt. Simpler engines often lack it.
            manner = manner | {"frequency_penalty": 0.5}
        return Submit(self.request(prompt, max_tokens, **manner | fields))

    def within_reach(self, request: Request) -> Request:
        return with_at_most(request, self.capabilities.top_logprobs)

    def short(self, number: int) -> Tokens:
        """One of the prompts that get drafts accepted."""
        texts = [accepted.prompt for accepted in self.accepted_blocks[:16]] or self.continued
        return texts[number % len(texts)][-min(_SHORT_PROMPT, self.limit // 3) :]

    def filler(self, length: int, start: int = 0) -> Tokens:
        """Text of any length. Each `start` begins differently, and so misses the prefix cache."""
        tokens = itertools.cycle([token for text in self.continued for token in text])
        return tuple(itertools.islice(tokens, start, start + max(length, 0)))

    def padded(self, ending: Tokens, length: int, opening: Tokens = (), start: int = 0) -> Tokens:
        """A prompt of just this length. Those that open alike share the prefix cache."""
        padding = opening + self.filler(length, start)
        return (padding[: max(length - len(ending), 0)] + ending)[-length:]


def fitted(limit: int, prompt: Tokens, max_tokens: int, **fields: Any) -> Request:
    """Leave one position free: the reference needs it to rescore the whole sequence."""
    prompt = prompt[-(limit - 2) :]
    room = limit - len(prompt) - 1
    return Request(
        prompt=prompt, max_tokens=min(max_tokens, room), **{"ignore_eos": True, **fields}
    )
