"""A request and its drafts in vLLM's words, for the offline engine and the server alike."""

from collections.abc import Callable
from typing import Any

import msgspec

from ...._model.requests import BEYOND_AN_ENGINE, Request, fields_set


def sampling_fields(request: Request) -> dict[str, Any]:
    """Name every parameter, so that no default from the model's generation config applies."""
    fields = msgspec.structs.asdict(request)
    for name in ("prompt", "logprobs_mode", "regex", "json_schema", "stream", "lora", "chat"):
        del fields[name]
    # An older vLLM may not know these.
    for name in fields.keys() & BEYOND_AN_ENGINE - fields_set(request) - {"n"}:
        del fields[name]
    lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    return fields | lists


def grammar_fields(request: Request) -> dict[str, str] | None:
    """vLLM's `structured_outputs`."""
    given = {"regex": request.regex, "json": request.json_schema}
    return {kind: grammar for kind, grammar in given.items() if grammar is not None} or None


def script_fields(request: Request) -> dict[str, Any]:
    extra = {
        "structured_outputs": grammar_fields(request),
        "stream": request.stream,
        "lora": request.lora,
        "messages": request.chat and list(request.chat.messages),
        "prompt": not request.chat and list(request.prompt),
    }
    return {name: value for name, value in extra.items() if value} | sampling_fields(request)


def verified_steps(metric: Callable[[str], Any]) -> tuple[tuple[int, int], ...]:
    """From 0.35.0 on, vLLM also counts as drafted the tokens that did not fit into the step."""
    verified = metric("per_step_verified") or metric("per_step_drafted") or ()
    return tuple(zip(verified, metric("per_step_accepted") or (), strict=True))
