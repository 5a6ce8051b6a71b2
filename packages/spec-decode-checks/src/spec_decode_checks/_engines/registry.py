"""From an engine's name to its driver."""

import inspect
import pkgutil
from typing import Any

from .._model.errors import UsageError
from .._model.side import Side
from . import offline
from .blocking import BlockingDriver
from .interface import Driver, Engine

BUILT_IN = tuple(m.name for m in pkgutil.iter_modules(offline.__path__) if m.name[0] != "_")


def importable_name(engine: str | type[Engine]) -> str:
    name = engine if isinstance(engine, str) else f"{engine.__module__}:{engine.__qualname__}"
    if name not in BUILT_IN and (":" not in name or "<locals>" in name or "__main__:" in name):
        raise UsageError(
            f"cannot use the engine {name!r}: give {', '.join(BUILT_IN)}, or a class that another "
            "process can import, as MODULE:CLASS"
        )
    return name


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
