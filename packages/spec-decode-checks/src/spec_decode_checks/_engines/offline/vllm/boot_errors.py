"""Telling an engine that declines its arguments from one whose own code fails as it starts."""

import re
import traceback
from collections.abc import Iterable

# The functions that only read arguments and files. What fails in them is taken as a refusal.
_VALIDATION = re.compile(r"/(config|tokenizers|transformers_utils|pydantic)/|/arg_utils\.py$")
# Later on, a refusal says what it lacks.
_LACK = re.compile(
    r"support|compatible|memory|KV cache|must|require|needs|not valid|invalid (\w+ )?backend"
    r"|unexpected keyword|unrecognized|not initialized from checkpoint",
    re.IGNORECASE,
)


def is_a_refusal(error: Exception, arguments: Iterable[str]) -> bool:
    if isinstance(error, OSError | NotImplementedError):
        return True
    files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
    is_deliberate = any(map(_VALIDATION.search, files)) or _LACK.search(str(error))
    quotes_one = any(f"{name}=" in str(error) for name in arguments)
    return isinstance(error, ValueError | TypeError) and bool(is_deliberate or quotes_one)
