"""The candidate and its requests, as a script is given them."""

import importlib
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .._engines.interpreter import engine_folder
from .._engines.registry import BUILT_IN, SERVER_KINDS
from .._model.requests import BEYOND_AN_ENGINE, Request
from .._model.side import Identity, Setup, Side
from .._secrets import MASK, has_a_mask

Fields = dict[str, Any]


class Target(NamedTuple):
    modules: tuple[str, ...]
    fields: Callable[[Request], Fields]
    data: Fields
    entry: str


def target_of(side: Side, identity: Identity | None, context: int) -> Target:
    if side.url and identity is not None:
        own = identity.capabilities.semantics.name.lower().split()[0]
        folder = SERVER_KINDS["openai" if identity.capabilities.is_text_only else own]
        params = importlib.import_module(f"..{folder}.params", __package__)
        tolerated = list(getattr(params, "NO_UTF_8", ()))
        return Target(
            ("_engines.servers._script", f"{folder}.script"),
            partial(params.script_fields, context=context),
            {"URL": side.url, "MODEL": side.model, "TOLERATED_ERRORS": tolerated},
            "attempt",
        )
    setup = identity.setup if identity else Setup()
    relevant = "VLLM_|TRITON_F32" if side.engine == "vllm" else "TRITON_F32"
    inherited = {k: v for k, v in setup.variables.items() if re.match(relevant, k)}
    # Which checkout to try is for whoever runs the script to say.
    given = {name: value for name, value in (inherited | side.env).items() if name != "PYTHONPATH"}
    data: Fields = {
        "ENGINE": side.engine,
        "MODEL": side.model,
        "SPECULATIVE_CONFIG": side.speculative_config,
        "SETTINGS": setup.defaults | side.kwargs,
        "VARIABLES": {name: value for name, value in given.items() if MASK not in value},
        "WITHHELD_VARIABLES": sorted(name for name, value in given.items() if MASK in value),
        "FOLDERS": list(filter(None, [engine_folder(side.engine)])),
    }
    is_whole = not (data["WITHHELD_VARIABLES"] or has_a_mask(data))
    entry = "with_the_engine" if is_whole else "with_withheld_values"
    if side.engine not in BUILT_IN:
        return Target(("_reproducers.snippets.engine",), _engine_fields, data, entry)
    folder = BUILT_IN[side.engine]
    params = importlib.import_module(f"..{folder}.params", __package__)
    data["MODEL"] = _absolute(side.model)
    data["SPECULATIVE_CONFIG"] = side.speculative_config and {
        name: _absolute(value) if name.endswith("model") else value
        for name, value in side.speculative_config.items()
    }

    def fields(request: Request) -> Fields:
        if request.lora:
            request = msgspec.structs.replace(request, lora=str(Path(request.lora).absolute()))
        return dict(params.script_fields(request))

    return Target((f"{folder}.script",), fields, data, entry)


def _absolute(name: Any) -> Any:
    """A bisection runs in another folder."""
    return str(Path(name).absolute()) if isinstance(name, str) and Path(name).is_dir() else name


def _engine_fields(request: Request) -> Fields:
    fields = msgspec.structs.asdict(request)
    return {name: fields[name] for name in fields if name not in {"stream", *BEYOND_AN_ENGINE}}
