"""A request in the words of SGLang's /generate."""

from typing import Any

from ...._model.requests import IN_THE_PROTOCOL, Request

TAKES = {*IN_THE_PROTOCOL, "top_k", "min_p", "repetition_penalty", "logit_bias", "n", "ignore_eos"}
TAKES |= {"min_tokens", "stop_token_ids", "regex", "json_schema", "prompt_logprobs", "lora"}
_ALL_TOKENS = -1


def has_grammar(request: Request) -> bool:
    return request.regex is not None or request.json_schema is not None


def generate_body(request: Request, context: int) -> dict[str, Any]:
    """Name every parameter, so that none of the server's preferred ones applies."""
    parameters: dict[str, Any] = {
        # Without a number, it would not leave the room that drafts need.
        "max_new_tokens": request.max_tokens or context - len(request.prompt),
        "temperature": request.temperature,
        "top_k": request.top_k or _ALL_TOKENS,
        "top_p": request.top_p,
        "min_p": request.min_p,
        "sampling_seed": request.seed,
        "presence_penalty": request.presence_penalty,
        "frequency_penalty": request.frequency_penalty,
        "repetition_penalty": request.repetition_penalty,
        "logit_bias": {str(t): b for t, b in (request.logit_bias or {}).items()} or None,
        "min_new_tokens": request.min_tokens,
        # It would ignore the stop tokens too. A grammar ends at its EOS in any case, but with
        # this set, now and then a token late.
        "ignore_eos": request.ignore_eos and not (request.stop_token_ids or has_grammar(request)),
        "stop_token_ids": list(request.stop_token_ids),
        "stop": list(request.stop),
        "regex": request.regex,
        "json_schema": request.json_schema,
        "n": request.n,
    }
    body: dict[str, Any] = {"input_ids": list(request.prompt), "sampling_params": parameters}
    if top := max(request.logprobs or 0, request.prompt_logprobs or 0):
        start = 0 if request.prompt_logprobs else -1
        body |= {"return_logprob": True, "top_logprobs_num": top, "logprob_start_len": start}
    if request.stream:
        parameters["stream_interval"] = 1
        body["stream"] = True
    return body | ({"lora_path": request.lora} if request.lora else {})


def script_fields(request: Request, context: int) -> dict[str, Any]:
    """A script states each parameter once for all its requests, and varies `seed`."""
    body = generate_body(request, context)
    parameters = body.pop("sampling_params")
    return body | {"seed": parameters.pop("sampling_seed"), **parameters}
