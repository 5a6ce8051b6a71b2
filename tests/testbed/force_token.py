"""A logits processor that makes a request generate one token over and over.

Register it as `fakes.add("vllm.logits_processors", "force", ForceToken)`. A request asks for it
with `SamplingParams(extra_args={"force_token": ID})`, or `"vllm_xargs"` over HTTP.
Importing it imports vLLM.
"""

from typing import Any

import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


class ForceToken(LogitsProcessor):
    argument = "force_token"

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._token_by_slot: dict[int, int | None] = {}

    @classmethod
    def _requested_token(cls, params: Any) -> int | None:
        return (params.extra_args or {}).get(cls.argument)

    @classmethod
    def validate_params(cls, params: Any) -> None:
        token = cls._requested_token(params)
        if token is not None and (type(token) is not int or token < 0):
            raise ValueError(f"{cls.argument} must be a token id, not {token!r}")

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._token_by_slot[req_idx] = self._requested_token(sampling_params)
        return self._token_by_slot[req_idx] is not None

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            if (token := self._token_by_slot.get(slot)) is not None:
                logits[row] = -torch.inf
                logits[row, token] = 0.0
        return logits


class ForceOtherToken(ForceToken):
    """Answers to another argument, so that one engine can tell two processors apart."""

    argument = "force_other_token"


class NeverBuilt(ForceToken):
    def __init__(self, *args: Any) -> None:
        raise AssertionError("vLLM built a logits processor that it should have left out")
