"""A request and its drafts in vLLM's words, for the offline engine and the server alike."""

from collections.abc import Callable
from typing import Any

import msgspec

from ...._model.requests import BEYOND_AN_ENGINE, Request, Tokens, fields_set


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
        # vLLM has two forms of logprobs. The faster is for the longer lists.
        "flat_logprobs": max(request.logprobs or 0, request.prompt_logprobs or 0) > 5,
    }
    fields = {name: value for name, value in extra.items() if value} | sampling_fields(request)
    return fields | {"logprobs": None} if request.logprob_token_ids else fields


def verified_steps(metric: Callable[[str], Any]) -> tuple[tuple[int, int], ...]:
    """From 0.35.0 on, vLLM also counts as drafted the tokens that did not fit into the step."""
    verified = metric("per_step_verified") or metric("per_step_drafted") or ()
    return tuple(zip(verified, metric("per_step_accepted") or (), strict=True))


def stop_reasons(request: Request, tokens: Tokens, finish_reason: str) -> list[int | str | None]:
    """Those that fit an answer."""
    if finish_reason != "stop":
        return ["repetition_detected" if finish_reason == "repetition" else None]
    at_token = [token for token in tokens[-1:] if token in request.stop_token_ids]
    at_eos = [None] if not request.ignore_eos or request.regex else []
    return [*at_token, *request.stop, *at_eos] or [None]
