"""One request to an engine, and its answer."""

from functools import partial
from typing import Annotated, Any, Literal, get_type_hints

import msgspec

from .parameters import Boundary, Parameter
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

_sampling = partial(Parameter, effect="none", needs_sampling=True, check="sampling", chance=0.2)
_output = partial(Parameter, effect="none", taken_by="engine")
_penalty = partial(Parameter, effect="known", taken_by="openai", check="penalties", chance=0.12)
_targeted = partial(Parameter, taken_by="engine", chance=0.08)
_ban = partial(_targeted, stage="ban")
_ending = partial(_targeted, stage="ending", effect="none", chance=0.1)
_of_vllm = partial(Parameter, effect="none", chance=0.05)
_of_ids = partial(_of_vllm, at=Boundary.likely_tokens, taken_by="llm", check="token-id-logprobs")
_REPETITION = {"max_pattern_size": 3, "min_count": 2}
# Ends the name of an adapter that stands for a second one, made from it.
NEGATED = "#negated"


class Chat(msgspec.Struct, frozen=True, omit_defaults=True):
    """As in OpenAI's chat API."""

    messages: tuple[dict[str, Any], ...]
    tools: tuple[dict[str, Any], ...] = ()


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One generation. The fields mean what vLLM's sampling parameters of the same name mean."""

    prompt: Tokens
    max_tokens: int | None  # None: until the context is full
    temperature: Annotated[
        float, _sampling((0.9,), taken_by="openai", chance=0, words="sampling")
    ] = 0.0
    top_k: Annotated[int, _sampling((4, 2, 3, 12), taken_by="engine")] = 0
    top_p: Annotated[float, _sampling((0.6, 0.5, 0.8, 0.95), taken_by="openai")] = 1.0
    min_p: Annotated[
        float, _sampling((0.3, 0.1, 0.6), effect="known", taken_by="engine", check="min-p")
    ] = 0.0
    seed: Annotated[int | None, _sampling((0,), taken_by="openai", chance=0, words="a seed")] = None
    n: Annotated[int, _sampling((2, 3, 4), check="choices", words="several choices")] = 1
    logprobs: Annotated[int | None, _output((TOP,), taken_by="openai", chance=0)] = None
    logprobs_mode: Annotated[LogprobsMode, _output(chance=0)] = "raw_logprobs"
    prompt_logprobs: Annotated[
        int | None, _output((3, 1, TOP), check="prompt-logprobs", chance=0.04)
    ] = None
    stream: Annotated[
        bool, _output((True,), taken_by="openai", check="streaming", chance=0.15, words="streaming")
    ] = False
    ignore_eos: Annotated[bool, _output((True,), chance=0)] = False
    presence_penalty: Annotated[float, _penalty((-1.8, -0.5, 0.6, 2.0))] = 0.0
    frequency_penalty: Annotated[float, _penalty((1.9, -0.7, 0.1, 0.5))] = 0.0
    repetition_penalty: Annotated[
        float, _penalty((1.3, 0.85, 1.15), effect="opaque", taken_by="engine")
    ] = 1.0
    allowed_token_ids: Annotated[
        Tokens | None, _targeted(at=Boundary.other_tokens, effect="known", check="allowed-tokens")
    ] = None
    regex: Annotated[
        str | None,
        _targeted(at=Boundary.grammar_without_it, check="structured-output", words="a grammar"),
    ] = None
    logit_bias: Annotated[
        dict[int, float] | None,
        _ban(at=lambda boundary: {boundary.token: -20.0}, effect="known", check="logit-bias"),
    ] = None
    bad_words: Annotated[
        tuple[str, ...],
        _ban(at=lambda boundary: boundary.new_text(" the"), check="bad-words"),
    ] = ()
    min_tokens: Annotated[
        int,
        _ending(
            at=lambda boundary: len(boundary.earlier) + 1,
            effect="opaque",
            check="min-tokens",
            brings=("stop_token_ids",),
        ),
    ] = 0
    stop_token_ids: Annotated[
        Tokens,
        _ending(at=lambda boundary: (boundary.token,), check="stop-tokens", words="a stop token"),
    ] = ()
    stop: Annotated[
        tuple[str, ...],
        _ending(
            at=lambda boundary: boundary.new_text(boundary.text or "."),
            taken_by="openai",
            check="stop-strings",
            words="a stop string",
        ),
    ] = ()
    include_stop_str_in_output: Annotated[
        bool, _of_vllm(at=lambda _: True, stage="ending", brings=("stop",), check="stop-strings")
    ] = False
    repetition_detection: Annotated[
        dict[str, int] | None, _of_vllm((_REPETITION,), check="repetition-detection")
    ] = None
    logprob_token_ids: Annotated[Tokens | None, _of_ids()] = None  # in place of `logprobs`
    prompt_logprob_token_ids: Annotated[Tokens | None, _of_ids()] = None  # at every position
    prompt_logprob_start: Annotated[
        int | None, _of_vllm(taken_by="llm", check="prompt-logprobs", chance=0.04)
    ] = None
    skip_special_tokens: Annotated[bool, _of_vllm((False,))] = True
    stream_interval: Annotated[
        int | None, _of_vllm((3, 2, 7), brings=("stream",), check="streaming")
    ] = None
    cache_salt: Annotated[str | None, _of_vllm(("a", "b"), check="prefix-cache")] = None
    skip_reading_prefix_cache: Annotated[
        bool | None, _of_vllm((True,), taken_by="llm", check="prefix-cache")
    ] = None
    priority: Annotated[int, _of_vllm((1, -1, 5, -5), check="preemption", chance=0.15)] = 0
    json_schema: Annotated[str | None, Parameter(chance=0, words="a JSON schema")] = None
    thinking_token_budget: Annotated[int | None, Parameter(chance=0)] = None
    lora: Annotated[str | None, Parameter(chance=0, words="the adapter")] = None
    # It is sent in place of `prompt`, which holds its tokens.
    chat: Annotated[Chat | None, Parameter(chance=0, words="a chat")] = None


DEFAULTS = {f.name: f.default for f in msgspec.structs.fields(Request) if not f.required}
PARAMETERS: dict[str, Parameter] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Request, include_extras=True).items()
    if name in DEFAULTS
}
MODELLED = {name for name, row in PARAMETERS.items() if row.effect == "known"}
UNMODELLED = {name for name, row in PARAMETERS.items() if row.effect == "opaque"}
BANS = tuple(name for name, row in PARAMETERS.items() if row.stage == "ban")
ENDINGS = tuple(name for name, row in PARAMETERS.items() if row.stage == "ending")
# OpenAI's protocol takes `logit_bias` too, but by token id.
IN_THE_PROTOCOL = {name for name, row in PARAMETERS.items() if row.taken_by == "openai"}
# An engine that was written before them would ignore these, and then look broken.
BEYOND_AN_ENGINE = {name for name, row in PARAMETERS.items() if row.taken_by in ("vllm", "llm")}
OFFLINE_ONLY = {name for name, row in PARAMETERS.items() if row.taken_by == "llm"}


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
    reasoning_tokens: int | None = None


class Refusal(msgspec.Struct, frozen=True, tag="refusal"):
    """The engine openly declined a request."""

    reason: str


def token_limit(request: Request, context: int) -> int:
    """How many tokens the request gets if nothing stops it."""
    return min(request.max_tokens or context, context - len(request.prompt))


def fields_set(request: Request) -> set[str]:
    """The names of those that differ from their defaults."""
    return {name for name, default in DEFAULTS.items() if getattr(request, name) != default}


def aimed_at(boundary: Boundary, *names: str, turn: int = 0) -> dict[str, Any]:
    """Values of these parameters, and of those that they bring, which take effect there."""
    brought = [other for name in names for other in PARAMETERS[name].brings]
    return {name: PARAMETERS[name].value_at(boundary, turn) for name in (*brought, *names)}


def unscored(request: Request) -> int:
    """How many of its prompt's positions come before those that are compared."""
    return min(len(request.prompt), max(UNSCORED, (request.prompt_logprob_start or 0) + 1))


def scored_prompt(request: Request) -> Tokens:
    return request.prompt[unscored(request) :]


def scored_from(start: int) -> dict[str, Any]:
    """The fields with which the rows before `start` may come from the prefix cache."""
    return {"prompt_logprob_start": start, "skip_reading_prefix_cache": False}


def without_prompt_scores(request: Request) -> Request:
    names = ("prompt_logprobs", "prompt_logprob_token_ids", "prompt_logprob_start")
    return msgspec.structs.replace(request, **dict.fromkeys(names))


def is_deterministic(request: Request) -> bool:
    """Greedy, or sampled in a way that leaves nothing to chance but near ties."""
    return request.temperature <= COLD or request.top_k == 1


def constraints_of(request: Request) -> list[str]:
    """Of one that is left to chance, the parameters whose effect raw logprobs do not show."""
    return [] if is_deterministic(request) else sorted(fields_set(request) & UNMODELLED)


def weighed_mode(request: Request) -> LogprobsMode:
    """That of the logprobs from which the chances of its draws can be worked out."""
    return "processed_logprobs" if constraints_of(request) else "raw_logprobs"


def with_at_most(request: Request, top: int) -> Request:
    """The request as an engine can serve it that gives `top` logprobs, or none."""
    return msgspec.structs.replace(
        request,
        logprobs=min(request.logprobs or 0, top) or None,
        prompt_logprobs=request.prompt_logprobs and min(request.prompt_logprobs, top or TOP),
    )
