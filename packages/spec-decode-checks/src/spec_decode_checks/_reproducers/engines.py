"""The candidate and its requests, in the words of each kind of engine."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .._engines.interpreter import engine_folder
from .._engines.llama_cpp_params import NO_UTF_8, completion_body
from .._engines.openai_params import text_body
from .._engines.sglang_params import flat_body
from .._engines.transformers_params import generate_fields
from .._engines.vllm_params import grammar_fields, http_body, sampling_fields
from .._model.case import Case
from .._model.requests import Request
from .._model.side import Identity, Setup, Side
from .._secrets import MASK, has_a_mask

Fields = dict[str, Any]


class Target(NamedTuple):
    template: str
    fields: Callable[[Request], Fields]
    settings: Fields  # for the template


def target_of(side: Side, identity: Identity | None, case: Case) -> Target:
    if side.url and identity is not None:
        kind, fields = _server(identity)
        no_utf_8 = NO_UTF_8 if kind in ("llama_cpp", "openai") else None
        server = {"url": side.url, "kind": kind, "model": side.model, "no_utf_8": no_utf_8}
        return Target("server", fields, server)
    setup = identity.setup if identity else Setup()
    relevant = "VLLM_|TRITON_F32" if side.engine == "vllm" else "TRITON_F32"
    inherited = {k: v for k, v in setup.variables.items() if re.match(relevant, k)}
    # Which checkout to try is for whoever runs the script to say.
    given = {name: value for name, value in (inherited | side.env).items() if name != "PYTHONPATH"}
    variables = {name: value for name, value in given.items() if MASK not in value}
    config = side.speculative_config and {
        name: _absolute(value) if name.endswith("model") else value
        for name, value in side.speculative_config.items()
    }
    settings = {"model": _absolute(side.model), "config": config, "kwargs": side.kwargs}
    settings |= {"variables": variables, "folder": "", "package": re.split("[.:]", side.engine)[0]}
    settings |= {
        "unset": sorted(given.keys() - variables.keys()),
        "is_masked": has_a_mask(settings),
    }
    if side.engine == "transformers":
        return Target("transformers", generate_fields, settings)
    if side.engine != "vllm":
        module, _, name = side.engine.partition(":")
        own = {"model": side.model, "config": side.speculative_config, "module": module}
        own |= {"name": name, "folder": engine_folder(side.engine)}
        return Target("engine", _engine_fields, settings | own)
    kwargs = setup.defaults | side.kwargs | ({"speculative_config": config} if config else {})
    if (mode := next((r.logprobs_mode for r in case.requests[-1:]), "")) not in (
        "",
        "raw_logprobs",
    ):
        kwargs["logprobs_mode"] = mode
    variables.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    return Target("vllm", _vllm_fields, settings | {"kwargs": kwargs})


def _server(identity: Identity) -> tuple[str, Callable[[Request], Fields]]:
    context = identity.info.max_model_len
    if identity.capabilities.is_text_only:
        return "openai", text_body
    match identity.capabilities.dialect.name:
        case "llama.cpp":
            return (
                "llama_cpp",
                lambda r: completion_body(r, context) | {"past_the_eos": r.ignore_eos},
            )
        case "SGLang":
            return "sglang", lambda r: flat_body(r, context)
    return "vllm", _server_fields


def _absolute(name: Any) -> Any:
    """A bisection runs in another folder."""
    return str(Path(name).absolute()) if isinstance(name, str) and Path(name).is_dir() else name


def _vllm_fields(request: Request) -> Fields:
    fields = sampling_fields(request)
    extra = {
        "structured_outputs": grammar_fields(request),
        "stream": request.stream,
        "lora": request.lora and _absolute(request.lora),
        "messages": request.chat and list(request.chat.messages),
    }
    prompt = {} if request.chat else {"prompt": list(request.prompt)}
    return prompt | fields | {name: value for name, value in extra.items() if value}


def _server_fields(request: Request) -> Fields:
    body: Fields = json.loads(json.dumps(http_body(request)))
    return body | ({"model": request.lora} if request.lora else {})


def _engine_fields(request: Request) -> Fields:
    """An `Engine` is given no others. Its prompt logprobs come from `score`."""
    fields = msgspec.structs.asdict(request)
    for name in ("n", "stream", "json_schema", "thinking_token_budget", "lora", "chat"):
        del fields[name]
    return {name: v for name, v in fields.items() if v or name != "prompt_logprobs"}
