"""A request and its drafts in vLLM's words, for the offline engine and the server alike."""

from collections.abc import Callable
from typing import Any

import msgspec

from .._model.requests import TOP, Request


def sampling_fields(request: Request) -> dict[str, Any]:
    """Name every parameter, so that no default from the model's generation config applies."""
    fields = msgspec.structs.asdict(request)
    for ours in ("prompt", "logprobs_mode", "regex", "json_schema", "stream", "lora", "chat"):
        del fields[ours]
    if request.thinking_token_budget is None:
        del fields["thinking_token_budget"]
    lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    return fields | lists


def grammar_fields(request: Request) -> dict[str, str] | None:
    """vLLM's `structured_outputs`."""
    given = {"regex": request.regex, "json": request.json_schema}
    return {kind: grammar for kind, grammar in given.items() if grammar is not None} or None


def http_body(request: Request) -> dict[str, Any]:
    body = sampling_fields(request) | {
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
        "structured_outputs": grammar_fields(request),
    }
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.chat is None:
        return body | {"prompt": request.prompt}
    # Here the emitted token takes one of the listed places, whatever its rank.
    top = request.logprobs and min(request.logprobs + 1, TOP)
    chat: dict[str, Any] = msgspec.to_builtins(request.chat)
    return body | chat | {"logprobs": bool(top), "top_logprobs": top}


def verified_steps(metric: Callable[[str], Any]) -> tuple[tuple[int, int], ...]:
    """From 0.35.0 on, vLLM also counts as drafted the tokens that did not fit into the step."""
    verified = metric("per_step_verified") or metric("per_step_drafted") or ()
    return tuple(zip(verified, metric("per_step_accepted") or (), strict=True))
