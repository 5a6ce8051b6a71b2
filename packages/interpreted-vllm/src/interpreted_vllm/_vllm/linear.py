"""Linear layers in torch, on any processor. vLLM's choice for a CPU may be a compiled operation."""

import functools
from typing import Any

import torch
from vllm.model_executor.layers import utils, vocab_parallel_embedding


@functools.cache
def install() -> None:
    utils.dispatch_cpu_unquantized_gemm = _choose
    vocab_parallel_embedding.dispatch_cpu_unquantized_gemm = _choose


def _choose(layer: Any, remove_weight: bool) -> None:
    layer.cpu_linear = linear


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """In float32, as a GPU adds up. Most processors take many times as long for 16-bit matrices."""
    wide_bias = None if bias is None else bias.float()
    return torch.nn.functional.linear(x.float(), weight.float(), wide_bias).to(x.dtype)
