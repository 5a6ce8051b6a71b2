"""The processor for vLLM's V1 model runner, which calls a function for each request."""

from collections.abc import Callable

import torch
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from vllm_blocklist import requested_tokens


class Blocklist(AdapterLogitsProcessor):
    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: SamplingParams) -> Callable | None:
        tokens = requested_tokens(params.extra_args)

        def block(output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
            logits[tokens] = -torch.inf
            return logits

        return block if tokens else None
