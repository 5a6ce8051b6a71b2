"""Say whether speculative decoding changed a model's output."""

from ._assertions import assert_logprobs_match
from ._engine import Completion, Engine, EngineInfo, Refusal, Request
from ._errors import UsageError
from ._report import Report
from ._run import check
from ._scores import Scores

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
