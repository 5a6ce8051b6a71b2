"""A logits processor that makes a request generate one token over and over.

Register it as `fakes.add("vllm.logits_processors", "force", ForceToken)`. A request asks for it
with `SamplingParams(extra_args={"force_token": ID})`, or `"vllm_xargs"` over HTTP.

vLLM has had two model runners, each with its own processor interface, and picks one at boot.
`ForceToken` derives from whichever of them the installed version has. Importing it imports vLLM.
"""

import importlib
from typing import Any

import torch


def _interfaces() -> list[type]:
    found = []
    for module, name in [
        ("vllm.v1.sample.logits_processor", "AdapterLogitsProcessor"),
        ("vllm.v1.worker.gpu.sample.logits_processor", "LogitsProcessor"),
    ]:
        try:
            found.append(getattr(importlib.import_module(module), name))
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
    return found


def _force(token: int, row: torch.Tensor) -> torch.Tensor:
    row.fill_(-torch.inf)
    row[token] = 0.0
    return row


class ForceToken(*_interfaces()):
    argument = "force_token"

    def __init__(self, vllm_config: Any, *runner_state: Any) -> None:
        # The first runner passes a device and a flag; the second, its request states.
        if len(runner_state) == 2:
            super().__init__(vllm_config, *runner_state)
        self._token_by_slot: dict[int, int | None] = {}

    @classmethod
    def _requested_token(cls, params: Any) -> int | None:
        return (params.extra_args or {}).get(cls.argument)

    @classmethod
    def validate_params(cls, params: Any) -> None:
        token = cls._requested_token(params)
        if token is not None and (type(token) is not int or token < 0):
            raise ValueError(f"{cls.argument} must be a token id, not {token!r}")

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        if ctx is None:
            return super().apply(logits)
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            if (token := self._token_by_slot.get(slot)) is not None:
                _force(token, logits[row])
        return logits

    # Called by the first runner only.

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: Any) -> Any:
        token = self._requested_token(params)
        return None if token is None else lambda output_ids, row: _force(token, row)

    # Called by the second runner only.

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._token_by_slot[req_idx] = self._requested_token(sampling_params)
        return self._token_by_slot[req_idx] is not None


class ForceOtherToken(ForceToken):
    """Answers to another argument, so that one engine can tell two processors apart."""

    argument = "force_other_token"


class NeverBuilt(ForceToken):
    def __init__(self, *args: Any) -> None:
        raise AssertionError("vLLM built a logits processor that it should have left out")
