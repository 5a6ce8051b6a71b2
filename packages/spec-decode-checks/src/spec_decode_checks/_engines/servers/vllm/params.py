"""A request in the words of `vllm serve`."""

import json
from typing import Any

import msgspec

from ...._model.requests import TOP, Request
from ...offline.vllm.params import grammar_fields, sampling_fields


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


def script_fields(request: Request, context: int) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(json.dumps(http_body(request)))
    return body | ({"model": request.lora} if request.lora else {})
