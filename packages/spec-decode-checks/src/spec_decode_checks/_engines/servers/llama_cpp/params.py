"""A request in the words of llama.cpp's /completion."""

import json
import re
from typing import Any

from ...._model.requests import IN_THE_PROTOCOL, Request

TAKES = {*IN_THE_PROTOCOL, "top_k", "min_p", "repetition_penalty", "logit_bias", "n", "ignore_eos"}
TAKES |= {"regex", "json_schema"}
# All come with status 500, with and without speculation. The first is worded by the build.
NO_UTF_8 = ("Failed to parse input", "does not match the expected Content-only format")
NO_ROOM = "Context size has been exceeded"
# vLLM's order. llama.cpp's own puts the temperature last.
_SAMPLERS = ["penalties", "temperature", "min_p", "top_k", "top_p"]
_RANDOM_SEED = -1
_ATOM = re.compile(r"(\[(?:\\.|[^\]])+\]|\\.|.)(\{\d+(?:,\d*)?\}|[*+?]|)", re.DOTALL)


def completion_body(request: Request, context: int) -> dict[str, Any]:
    """Name every parameter, so that no default from the server's flags or the model applies."""
    body = {
        "prompt": list(request.prompt),
        "max_tokens": request.max_tokens or context,
        "samplers": _SAMPLERS,
        "temperature": request.temperature,
        "top_k": request.top_k,
        "top_p": request.top_p,
        "min_p": request.min_p,
        "mirostat": 0,
        "dynatemp_range": 0,
        "seed": _RANDOM_SEED if request.seed is None else request.seed,
        "presence_penalty": request.presence_penalty,
        "frequency_penalty": request.frequency_penalty,
        "repeat_penalty": request.repetition_penalty,
        "repeat_last_n": context,
        "logit_bias": [list(pair) for pair in (request.logit_bias or {}).items()],
        "stop": list(request.stop),
        # Its own bans the EOS, which logprobs do not show. A request is sent on from there instead.
        "ignore_eos": False,
        "n": request.n,
        "n_probs": request.logprobs or 0,
        "return_tokens": True,
    }
    if request.stream:
        body |= {"stream": True, "timings_per_token": True}
    if request.regex is not None:
        body["grammar"] = grammar_of(request.regex)
    if request.json_schema is not None:
        body["json_schema"] = json.loads(request.json_schema)
    return body


def script_fields(request: Request, context: int) -> dict[str, Any]:
    return completion_body(request, context) | {"past_the_eos": request.ignore_eos}


def grammar_of(regex: str) -> str:
    """As GBNF. The checks' expressions have only characters and classes, which may be repeated."""

    def rule(atom: str) -> str:
        if len(atom) > 1 and atom[0] == "[":
            return atom
        return '"\\n"' if atom == r"\n" else json.dumps(atom[-1], ensure_ascii=False)

    return "root ::= " + " ".join(rule(atom) + times for atom, times in _ATOM.findall(regex))
