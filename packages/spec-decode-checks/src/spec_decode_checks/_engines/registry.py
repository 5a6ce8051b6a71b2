"""From an engine's name to its driver."""

import importlib
import inspect
import pkgutil
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from .._model.errors import UsageError
from .._model.side import Side
from .blocking import BlockingDriver
from .interface import Driver, Engine


def _folders(name: str) -> dict[str, str]:
    """By their engines' names. OpenAI's protocol fits any server, and so is tried last."""
    found = pkgutil.iter_modules([str(Path(__file__).with_name(name))])
    folders = sorted((module.name for module in found if module.ispkg), key="openai".__eq__)
    return {folder.replace("_", "."): f"_engines.{name}.{folder}" for folder in folders}


BUILT_IN, SERVER_KINDS = _folders("offline"), _folders("servers")
GROUP = "spec_decode_checks.engines"


def importable_name(engine: str | type) -> str:
    name = engine if isinstance(engine, str) else f"{engine.__module__}:{engine.__qualname__}"
    if name in BUILT_IN or (":" in name and "<locals>" not in name and "__main__:" not in name):
        return name
    registered = entry_points(group=GROUP)
    targets = sorted({f"{point.module}:{point.attr}" for point in registered.select(name=name)})
    if len(targets) > 1:
        raise UsageError(f"several packages have the engine {name!r}: give {' or '.join(targets)}")
    if targets:
        return targets[0]
    if name in SERVER_KINDS:
        raise UsageError(f"the engine {name!r} is a server: start it, and give its URL")
    names = ", ".join([*BUILT_IN, *sorted(registered.names)])
    raise UsageError(
        f"cannot use the engine {name!r}: give {names}, "
        "or a class that another process can import, as MODULE:CLASS"
    )


def server_kind(engine: str | type | None) -> str:
    """Empty if it is to be detected."""
    kind = engine.lower() if isinstance(engine, str) else engine or ""
    if kind not in (*SERVER_KINDS, ""):
        kinds = ", ".join(SERVER_KINDS)
        raise UsageError(f"{engine!r} is no kind of server: give one of {kinds}, or no URL")
    return str(kind)


def driver_in(folder: str) -> Any:
    return importlib.import_module(f"..{folder}.driver", __package__).DRIVER


def build(side: Side) -> Driver:
    """Start the engine in this process."""
    name = side.engine
    try:
        cls: Any = driver_in(BUILT_IN[name]) if name in BUILT_IN else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot import the engine {name!r} ({error}): put its module on PYTHONPATH"
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, Engine | Driver)):
        raise UsageError(f"{name!r} is no engine: subclass spec_decode_checks.Engine")
    factory: Any = cls
    try:
        inspect.signature(cls).bind(side.model, side.speculative_config, **side.kwargs)
    except TypeError as error:
        raise UsageError(f"{name} refused its arguments ({error}): correct them") from None
    engine: Engine | Driver = factory(side.model, side.speculative_config, **side.kwargs)
    if isinstance(engine, Driver):
        return engine
    return BlockingDriver(engine, speculates=side.speculative_config is not None)
