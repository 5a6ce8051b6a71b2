"""Say whether speculative decoding, or another change, altered a model's output."""

import importlib
from typing import TYPE_CHECKING, Any

from ._assertions import assert_logprobs_match
from ._engines.interface import Engine
from ._model.errors import UsageError
from ._model.requests import Completion, Refusal, Request
from ._model.scores import Scores
from ._model.side import EngineInfo

if TYPE_CHECKING:
    from ._report.report import Report
    from ._run import check

__all__ = [
    "Completion",
    "Engine",
    "EngineInfo",
    "Refusal",
    "Report",
    "Request",
    "Scores",
    "UsageError",
    "assert_logprobs_match",
    "check",
]

# An engine's process imports this package too, perhaps in a Python with only numpy and msgspec.
_ON_DEMAND = {"Report": "._report.report", "check": "._run"}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_ON_DEMAND[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
