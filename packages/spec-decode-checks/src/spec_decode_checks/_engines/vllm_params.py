"""A request in vLLM's words, for the offline engine and the server alike."""

from typing import Any

import msgspec

from .._engine import Request


def sampling_fields(request: Request) -> dict[str, Any]:
    """Name every parameter, so that no default from the model's generation config applies."""
    fields = msgspec.structs.asdict(request)
    for ours in ("prompt", "logprobs_mode", "regex"):
        del fields[ours]
    lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    return {**fields, **lists, "min_p": 0.0}
