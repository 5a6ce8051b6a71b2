"""Telling a kind of request that an engine does not support from one that it fails now and then."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from .._model.recording import RequestResponse
from .._model.requests import Request
from .._model.scenario import Finished, Refused


def needs_a_feature(request: Request) -> bool:
    """A server that lacks it may ignore the field, and then answers in another shape."""
    return bool(request.stream or request.n > 1 or request.prompt_logprobs or request.chat)


class Served:
    """The kinds of request that the candidate answered, and the sizes within each."""

    def __init__(self, responses: Sequence[RequestResponse]) -> None:
        self._responses = tuple(responses)

    @cached_property
    def _ranges(self) -> dict[Hashable, tuple[Any, Any]]:
        sizes = defaultdict(list)
        for response in self._responses:
            if isinstance(response.outcome, Finished):
                sizes[_kind(response.request)].append(_sizes(response.request))
        return {kind: (np.min(s, axis=0), np.max(s, axis=0)) for kind, s in sizes.items()}

    def is_erratic(self, response: RequestResponse) -> bool:
        """Refused, although no limit on a parameter or a length sets it apart from those served."""
        is_refused = isinstance(response.outcome, Refused) and not response.outcome.is_by_chance
        if not is_refused or not self.has_kind(response.request):
            return False
        smallest, largest = self._ranges[_kind(response.request)]
        sizes = _sizes(response.request)
        return bool(((smallest <= sizes) & (sizes <= largest)).all())

    def has_kind(self, request: Request) -> bool:
        return _kind(request) in self._ranges


def _kind(request: Request) -> Hashable:
    """Every setting, but for those that hold lengths or name tokens."""
    fields = msgspec.structs.asdict(request) | {
        "max_tokens": request.max_tokens is None,
        "min_tokens": request.min_tokens > 0,
        "seed": request.seed is None,
        "regex": request.regex is None,
        "thinking_token_budget": request.thinking_token_budget is None,
        "chat": request.chat and f"{len(request.chat.tools)} {len(request.chat.messages)}",
    }
    return tuple(bool(v) if isinstance(v, tuple | dict) else v for v in fields.values())


def _sizes(request: Request) -> list[int]:
    output = request.max_tokens or 0
    lists = (request.prompt, request.allowed_token_ids, request.logit_bias, request.regex)
    endings = (request.stop_token_ids, "".join(request.stop), "".join(request.bad_words))
    lengths = [len(value or ()) for value in (*lists, *endings)]
    return [output, len(request.prompt) + output, request.min_tokens, *lengths]
