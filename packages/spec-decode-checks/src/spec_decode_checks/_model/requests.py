"""One request to an engine, and its answer."""

from typing import Any, Literal

import msgspec

from .scores import Scores

Tokens = tuple[int, ...]
Prompt = str | list[dict[str, str]]
LogprobsMode = Literal["raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"]

# vLLM's default `max_logprobs`, then the lower limits that engines have.
TOP = 20
TOP_LIMITS = (TOP, 10, 5, 3, 1)
# The lowest temperature that vLLM samples at.
COLD = 0.01
# A prompt's logprobs are compared from here on: some engines cannot score after a single token.
UNSCORED = 2


class Chat(msgspec.Struct, frozen=True, omit_defaults=True):
    """As in OpenAI's chat API."""

    messages: tuple[dict[str, Any], ...]
    tools: tuple[dict[str, Any], ...] = ()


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
    min_p: float = 0.0
    # An `Engine` is never given the fields below.
    n: int = 1
    stream: bool = False
    prompt_logprobs: int | None = None
    json_schema: str | None = None
    thinking_token_budget: int | None = None
    lora: str | None = None
    chat: Chat | None = None  # sent in place of `prompt`, which holds its tokens


_DEFAULTS = {f.name: f.default for f in msgspec.structs.fields(Request) if not f.required}


class Completion(msgspec.Struct, frozen=True, kw_only=True, tag="completion"):
    """An engine's answer. `tokens` ends with the stop token or EOS, if one ended it."""

    tokens: Tokens
    finish_reason: str  # "stop" or "length"
    text: str = ""
    logprobs: Scores | None = None
    drafts: tuple[tuple[int, int], ...] = ()  # (drafted, accepted) for each verification
    blocks: tuple[int, ...] | None = None  # how many tokens each step emitted, if known


class Message(msgspec.Struct, frozen=True):
    """An answer's text, as a server's parsers divide it."""

    reasoning: str
    content: str
    calls: tuple[tuple[str, str], ...]  # name and arguments


class Refusal(msgspec.Struct, frozen=True, tag="refusal"):
    """The engine openly declined a request."""

    reason: str


def token_limit(request: Request, context: int) -> int:
    """How many tokens the request gets if nothing stops it."""
    return min(request.max_tokens or context, context - len(request.prompt))


def fields_set(request: Request) -> set[str]:
    """The names of those that differ from their defaults."""
    return {name for name, default in _DEFAULTS.items() if getattr(request, name) != default}


def unscored(request: Request) -> int:
    """How many of its prompt's positions come before those that are compared."""
    return min(len(request.prompt), UNSCORED)


def is_pinned(request: Request) -> bool:
    """Greedy, or sampled in a way that leaves nothing to chance but near ties."""
    return request.temperature <= COLD or request.top_k == 1


def with_at_most(request: Request, top: int) -> Request:
    """The request as an engine can serve it that gives `top` logprobs, or none."""
    return msgspec.structs.replace(
        request,
        logprobs=min(request.logprobs or 0, top) or None,
        prompt_logprobs=request.prompt_logprobs and min(request.prompt_logprobs, top or TOP),
    )
