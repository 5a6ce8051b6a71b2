"""A request in the words of OpenAI's /v1/completions."""

from typing import Any

from .._model.requests import Request, fields_set
from .._model.spelling import IN_THE_PROTOCOL, as_text


def text_body(request: Request) -> dict[str, Any]:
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
