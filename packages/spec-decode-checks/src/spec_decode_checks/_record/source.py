"""How to get hold of an engine, and how to name it on a command line."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._engine import Engine
from .._engines.process import EngineProcess
from .._errors import UsageError

_ENGINES = {
    "vllm": "spec_decode_checks._engines.vllm_offline:VllmEngine",
    "transformers": "spec_decode_checks._engines.transformers:TransformersEngine",
}
_SECRETS = ("hf_token", "token")

# Called with a step's name and the share of its side's work that is done.
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Source:
    open: Callable[[], Engine]
    arguments: tuple[str, ...]
    is_server: bool = False
    context: int | None = None  # if it is known before a boot


def offline_sources(
    model: str | os.PathLike[str],
    speculative_config: Mapping[str, Any],
    engine: str | type[Engine],
    engine_kwargs: Mapping[str, Any],
    log: Path,
    timeout: float,
) -> tuple[Source, Source]:
    """Return the reference and the candidate, which differ in speculation alone."""
    name = engine if isinstance(engine, str) else f"{engine.__module__}:{engine.__qualname__}"
    if name not in _ENGINES and (":" not in name or "<locals>" in name or "__main__:" in name):
        raise UsageError(
            f"cannot use the engine {name!r}: give vllm, transformers, or a class that another "
            "process can import, as MODULE:CLASS"
        )
    for taken in ("model", "speculative_config"):
        if taken in engine_kwargs:
            raise UsageError(f"the engine arguments hold {taken!r}: give it on its own instead")
    model, kwargs = os.fspath(model), dict(engine_kwargs)
    arguments = [model, "--speculative-config", _compact(speculative_config)]
    if name != "vllm":
        arguments += ["--engine", name]
    if shown := {key: value for key, value in kwargs.items() if key not in _SECRETS}:
        arguments += ["--engine-kwargs", _compact(shown)]

    def opener(speculation: dict[str, Any] | None) -> Callable[[], Engine]:
        target = _ENGINES.get(name, name)
        return lambda: EngineProcess(target, model, speculation, kwargs, log=log, timeout=timeout)

    context = kwargs.get("max_model_len")
    context = context if isinstance(context, int) and context > 0 else None
    return (
        Source(opener(None), ()),
        Source(opener(dict(speculative_config)), tuple(arguments), context=context),
    )


def server_source(
    role: str, url: str, api_key: str | None, timeout: float, concurrency: int
) -> Source:
    from .._engines.http import public_url
    from .._engines.vllm_server import ServerEngine

    return Source(
        lambda: ServerEngine(url, api_key, timeout, concurrency),
        (f"--{role}-url", public_url(url)),
        is_server=True,
    )


def _compact(settings: Mapping[str, Any]) -> str:
    return json.dumps(dict(settings), separators=(",", ":"), default=str)
