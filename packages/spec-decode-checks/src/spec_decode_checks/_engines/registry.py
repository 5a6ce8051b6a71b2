"""From an engine's name to its driver."""

import inspect
import pkgutil
from importlib.metadata import entry_points
from typing import Any

from .._model.errors import UsageError
from .._model.side import Side
from . import offline
from .blocking import BlockingDriver
from .interface import Driver, Engine

BUILT_IN = tuple(m.name for m in pkgutil.iter_modules(offline.__path__) if m.name[0] != "_")
# In the order in which they are tried. Each is a module in `servers`.
SERVER_KINDS = ("vllm", "llama.cpp", "sglang", "openai")
GROUP = "spec_decode_checks.engines"


def importable_name(engine: str | type[Engine]) -> str:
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


def server_kind(engine: str | type[Engine] | None) -> str:
    """Empty if it is to be detected."""
    kind = engine.lower() if isinstance(engine, str) else engine or ""
    if kind not in (*SERVER_KINDS, ""):
        kinds = ", ".join(SERVER_KINDS)
        raise UsageError(f"{engine!r} is no kind of server: give one of {kinds}, or no URL")
    return str(kind)


def build(side: Side) -> Driver:
    """Start the engine in this process."""
    name = side.engine
    try:
        cls: Any = pkgutil.resolve_name(
            f"{offline.__name__}.{name}:ENGINE" if name in BUILT_IN else name
        )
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
        raise UsageError(f"{name} refused its arguments ({error}): mend them") from None
    engine: Engine | Driver = factory(side.model, side.speculative_config, **side.kwargs)
    if isinstance(engine, Driver):
        return engine
    return BlockingDriver(engine, speculates=side.speculative_config is not None)
