"""The logits processor that vLLM finds through the entry point in pyproject.toml."""

from typing import Any

import torch
from vllm import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcessor

from vllm_blocklist import requested_tokens


class Blocklist(LogitsProcessor):
    """vLLM keeps each request in a numbered slot, and so does this."""

    def __init__(self, vllm_config: Any, requests: Any) -> None:
        shape = requests.max_num_reqs, requests.vocab_size
        self._blocked = torch.zeros(shape, dtype=torch.bool, device=requests.device)

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        requested_tokens(sampling_params.extra_args)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        tokens = requested_tokens(sampling_params.extra_args)
        self._blocked[req_idx] = False  # what the slot's last request asked for
        self._blocked[req_idx, tokens] = True
        return bool(tokens)

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        # With speculation, a request has a row for each draft token.
        return logits.masked_fill_(self._blocked[ctx.expanded_idx_mapping], -torch.inf)
