"""The logits processor that vLLM finds through the entry point in pyproject.toml."""

from collections.abc import Callable

import torch
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from vllm_blocklist import blocked_tokens


def _requested_tokens(params: SamplingParams) -> list[int]:
    name = (params.extra_args or {}).get("blocklist")
    return [] if name is None else blocked_tokens(name)


class Blocklist(AdapterLogitsProcessor):
    @classmethod
    def validate_params(cls, params: SamplingParams) -> None:
        _requested_tokens(params)

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: SamplingParams) -> Callable | None:
        tokens = _requested_tokens(params)

        def block(output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
            logits[tokens] = -torch.inf
            return logits

        return block if tokens else None
