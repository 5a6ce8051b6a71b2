"""A request in the words of transformers' `generate`."""

from typing import Any

from ...._model.requests import Request

TAKES = {
    *("temperature", "top_k", "top_p", "min_p", "seed", "logprobs", "logprobs_mode", "ignore_eos"),
    *("repetition_penalty", "logit_bias", "allowed_token_ids", "bad_words"),
    *("min_tokens", "stop_token_ids", "stop"),
}


def script_fields(request: Request) -> dict[str, Any]:
    """With the few that still need the tokenizer or the model under our own names."""
    fields = {
        "prompt": list(request.prompt),
        "seed": request.seed,
        "ignore_eos": request.ignore_eos,
        "logprobs": request.logprobs,
        "logprobs_mode": request.logprobs_mode,
        "allowed_token_ids": list(request.allowed_token_ids or ()),
        "bad_words": list(request.bad_words),
    }
    return fields | generate_arguments(request)


def generate_arguments(request: Request) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "max_new_tokens": request.max_tokens,
        "min_new_tokens": request.min_tokens or None,
        "do_sample": request.temperature > 0,
        "repetition_penalty": request.repetition_penalty,
        "eos_token_id": list(request.stop_token_ids),
    }
    if request.temperature > 0:
        arguments |= {name: getattr(request, name) for name in ("temperature", "top_k", "top_p")}
        arguments["min_p"] = request.min_p or None
    if request.logit_bias:
        arguments["sequence_bias"] = {(t,): bias for t, bias in request.logit_bias.items()}
    if request.stop:
        arguments["stop_strings"] = list(request.stop)
    return arguments
