"""A request in the words of OpenAI's /v1/completions."""

from typing import Any

from ...._model.requests import IN_THE_PROTOCOL, Request, fields_set
from ...._model.text_only import as_text
from ..llama_cpp.params import NO_UTF_8 as NO_UTF_8  # Ollama and LM Studio pass it on


def http_body(request: Request) -> dict[str, Any]:
    """Servers refuse unknown fields, nulls and even some neutral values, so those are left out."""
    body: dict[str, Any] = {
        "prompt": as_text(request.prompt),
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
    }
    body |= {name: getattr(request, name) for name in sorted(fields_set(request) & IN_THE_PROTOCOL)}
    if request.stop:
        body["stop"] = list(request.stop)
    if request.stream:
        body["stream_options"] = {"include_usage": True}
    return body


def script_fields(request: Request, context: int) -> dict[str, Any]:
    return http_body(request)
