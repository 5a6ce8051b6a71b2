"""The model's own output, cut into the pieces from which further requests are made."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._model.options import Effort
from .._model.recording import Exchange
from .._model.requests import Completion, Request, Tokens, with_at_most
from .._model.side import EngineInfo, Identity
from .._oracles.lookup import blocks_of

# Without speculation a step is one token, so boundaries are spread over runs of this many.
_PLAIN_RUN = 4


@dataclass(frozen=True)
class Window:
    """A prompt cut so that the engine's first verification emits one known block."""

    prompt: Tokens
    expected: Tokens
    block: int


class Material:
    def __init__(
        self,
        identity: Identity,
        effort: Effort,
        prompts: Sequence[Tokens],
        decode: Callable[[Tokens], str],
        baseline: Sequence[Exchange] = (),
    ) -> None:
        self.info = identity.info
        self.capabilities = identity.capabilities
        self.effort = effort
        self.prompts = prompts
        self.decode = decode
        outputs = [
            (exchange.request.prompt, answer, self._blocks(exchange.request.prompt, answer))
            for exchange in baseline
            if (answer := exchange.completion) is not None and answer.tokens
        ]
        # Prompts with their greedy continuation, which is where models repeat themselves.
        self.continued = [prompt + answer.tokens for prompt, answer, _ in outputs] or list(prompts)
        # vLLM emits one token from the prefill before it drafts; transformers drafts at once.
        self.lead = int(all(blocks[0] == 1 for _, _, blocks in outputs))
        self.longest_block = max((max(blocks) for _, _, blocks in outputs), default=1)
        by_prompt = [self._windows(*output) for output in outputs]
        mixed = (w for group in itertools.zip_longest(*by_prompt) for w in group if w is not None)
        distinct = {window.expected[: self.lead + window.block]: window for window in mixed}
        self.windows = sorted(distinct.values(), key=lambda window: -window.block)

    def _blocks(self, prompt: Tokens, answer: Completion) -> Tokens:
        if self.capabilities.speculates:
            return blocks_of(prompt, answer, self.info)
        return (1, *[_PLAIN_RUN] * ((len(answer.tokens) - 1) // _PLAIN_RUN))

    def _windows(self, prompt: Tokens, answer: Completion, blocks: Tokens) -> list[Window]:
        starts = itertools.accumulate(blocks, initial=0)
        return [
            Window(
                prompt + answer.tokens[: start - self.lead],
                answer.tokens[start - self.lead :],
                size,
            )
            for start, size in zip(starts, blocks, strict=False)
            if size > 1 and start >= self.lead
        ]

    def request(self, prompt: Tokens, max_tokens: int, **fields: Any) -> Request:
        return self.within_reach(fitted(self.info, prompt, max_tokens, **fields))

    def within_reach(self, request: Request) -> Request:
        return with_at_most(request, self.capabilities.top_logprobs)

    def filler(self, length: int, start: int = 0) -> Tokens:
        """Text of any length. Each `start` begins differently, and so misses the prefix cache."""
        tokens = itertools.cycle([token for text in self.continued for token in text])
        return tuple(itertools.islice(tokens, start, start + length))


def fitted(info: EngineInfo, prompt: Tokens, max_tokens: int, **fields: Any) -> Request:
    """Leave one position free: the reference needs it to rescore the whole sequence."""
    prompt = prompt[-(info.max_model_len - 2) :]
    room = info.max_model_len - len(prompt) - 1
    return Request(
        prompt=prompt, max_tokens=min(max_tokens, room), **{"ignore_eos": True, **fields}
    )
