"""One request to an engine, and its answer."""

from typing import Literal

import msgspec

from .scores import Scores

Tokens = tuple[int, ...]
Prompt = str | list[dict[str, str]]
LogprobsMode = Literal["raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"]

# vLLM's default `max_logprobs`, then the lower limits that engines have.
TOP = 20
TOP_LIMITS = (TOP, 10, 5, 3, 1)


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One generation. The fields mean what vLLM's sampling parameters of the same name mean."""

    prompt: Tokens
    max_tokens: int | None  # None: until the context is full
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    logprobs: int | None = None
    logprobs_mode: LogprobsMode = "raw_logprobs"
    ignore_eos: bool = False
    min_tokens: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: Tokens | None = None
    bad_words: tuple[str, ...] = ()
    stop_token_ids: Tokens = ()
    stop: tuple[str, ...] = ()
    regex: str | None = None


class Completion(msgspec.Struct, frozen=True, kw_only=True, tag="completion"):
    """An engine's answer. `tokens` ends with the stop token or EOS, if one ended it."""

    tokens: Tokens
    finish_reason: str  # "stop" or "length"
    text: str = ""
    logprobs: Scores | None = None
    drafts: tuple[tuple[int, int], ...] = ()  # (drafted, accepted) for each verification
    blocks: tuple[int, ...] | None = None  # how many tokens each step emitted, if known


class Refusal(msgspec.Struct, frozen=True, tag="refusal"):
    """The engine openly declined a request."""

    reason: str


def token_limit(request: Request, context: int) -> int:
    """How many tokens the request gets if nothing stops it."""
    return min(request.max_tokens or context, context - len(request.prompt))


def with_at_most(request: Request, top: int) -> Request:
    """The request as an engine can serve it that gives `top` logprobs, or none."""
    return msgspec.structs.replace(request, logprobs=min(request.logprobs or 0, top) or None)
