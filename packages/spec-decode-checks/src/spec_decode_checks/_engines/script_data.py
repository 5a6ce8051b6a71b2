"""What the parts of a reproducer may use. Each script gets the values of those that it names.

The parts are read as source, and never imported.
"""

from collections.abc import Callable
from typing import Any

MODEL: str
SPECULATIVE_CONFIG: dict[str, Any] | None
SETTINGS: dict[str, Any]
LOGPROBS_MODE: str
COUNTS_DRAFTS: bool
ENGINE: str
VARIABLES: dict[str, str]
# These may be secret, and so were not written. The bug may need them.
WITHHELD_VARIABLES: list[str]
FOLDERS: list[str]
URL: str
# A server may fail so with or without the bug, as when a model's bytes are no UTF-8.
TOLERATED_ERRORS: list[str]
CONTEXT: int
TIMEOUT: float
# Of every request.
PARAMETERS: dict[str, Any]
# Each of these batches runs to its end first.
EARLIER: list[list[Any]]
# Requests are numbered from 0. ("wait", 0, 5) lets the engine work until request 0 has 5 tokens.
STEPS: list[Any]
ARGUMENTS: dict[str, Any]

# An engine's `script.py` has the first three.
start: Callable[[], Any]
tokenize: Callable[[Any, str], list[int]]
generate: Callable[[Any, list[Any]], list[list[Any]]]  # each request's choices
# A server's has these two instead, and `tokenize`.
ask: Callable[[dict[str, Any]], Any]
read: Callable[[list[Any]], list[Any]]
# These are chosen for each finding.
judge: Callable[..., int]
observe: Callable[..., Any]
