"""The operations that only vllm-xpu-kernels has."""

import math

import torch
from torch import Tensor

from .._device.memory import is_on_device
from .._device.state import device
from .attention import Attention
from .checks import FLOATS, HALVES, front, require_among, require_contiguous, require_dtype
from .eight_bits import FP8_TYPES
from .flash_attention import output_for, sequences
from .norms import add_and_normalize, normalized
from .registry import HostOut, Out, reference, require
from .rotary import rotate
from .views import get_cuda_view_from_cpu_tensor

reference("_C", "get_xpu_view_from_cpu_tensor")(get_cuda_view_from_cpu_tensor)


@reference("_C_cache_ops")
def getMemoryInfo(device_index: int) -> tuple[int, int]:
    return device.capacity - device.allocated, device.capacity


def _define_query(name: str, answer: bool) -> None:
    @reference("_xpu_C", name)
    def is_architecture(device_index: int = -1) -> bool:
        return answer


for _name in "xe2", "xe3", "xe3p":
    _define_query(f"is_{_name}_arch", _name == "xe2")


@reference("_C")
def gemma_rms_norm(out: Out, input: Tensor, weight: Tensor, epsilon: float) -> None:
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, out=out, weight=weight)
    front(out, *input.shape).copy_(normalized(input, weight.float() + 1, epsilon))


@reference("_C")
def fused_add_gemma_rms_norm(input: Out, residual: Out, weight: Tensor, epsilon: float) -> None:
    require_dtype(input.dtype, weight=weight)
    values = add_and_normalize(input, residual, None, epsilon) * (weight.float() + 1)
    input.copy_(values.view(input.shape))


@reference("_xpu_C")
def apply_rotary_emb(output: Out, input: Tensor, cos: Tensor, sin: Tensor, is_neox: bool) -> None:
    require_dtype(FLOATS, input=input)
    require_contiguous(output=output, input=input, cos=cos, sin=sin)
    rotate(output.copy_(input), cos.float().unsqueeze(1), sin.float().unsqueeze(1), is_neox)


@reference("_xpu_C")
def topk_topp_sampler(
    random_sampled: Out,
    logits_to_return: Out | None,
    logits: Out,
    k: Tensor | None,
    p: Tensor | None,
    logprobs_mode: str,
    seeds: HostOut,
    lambda_: float,
) -> None:
    modes = "raw_logits", "raw_logprobs", "processed_logits", "processed_logprobs"
    require_among(modes, logprobs_mode=logprobs_mode)
    require(not is_on_device(seeds) and seeds.numel() == 2, "seeds must be 2 numbers on the CPU")
    require_dtype(torch.float32, logits=logits, logits_to_return=logits_to_return, p=p)
    require_dtype(torch.int64, random_sampled=random_sampled, k=k)
    require_contiguous(logits=logits, logits_to_return=logits_to_return)
    # Ties with the last token that is kept are kept too.
    ordered = logits.sort(descending=True).values
    if k is not None:
        lowest = ordered.gather(1, k.clamp(1, logits.shape[1])[:, None] - 1)
        ordered = ordered.where(ordered >= lowest, -math.inf)
    if p is not None:
        shares = ordered.softmax(1)
        is_needless = (shares.cumsum(1) - shares >= p[:, None]) & (p[:, None] < 1)
        ordered[:, 1:].masked_fill_(is_needless[:, 1:], -math.inf)
    lowest = ordered.where(ordered > -math.inf, math.inf).amin(1, keepdim=True)
    kept = logits.where(logits >= lowest, -math.inf)
    if logits_to_return is not None and logprobs_mode.startswith("processed"):
        logits_to_return.copy_(kept if logprobs_mode == "processed_logits" else kept.log_softmax(1))
    # The CPU's generator takes only 32 bits of a seed, so both numbers are mixed into them.
    generator = torch.Generator().manual_seed(hash(tuple(seeds.tolist())) % 2**32)
    noise = torch.empty_like(kept).exponential_(lambda_, generator=generator)
    front(random_sampled, len(kept)).copy_((kept.softmax(1) / noise).argmax(1))


@reference("_vllm_fa2_C")
def varlen_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Out | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
    seqused_k: Tensor | None,
    block_table: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    softmax_scale: float,
    softmax_sink: Tensor | None,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
) -> list[Tensor]:
    """Only the package's own wrapper calls it, so it has just the arguments that matter."""
    require_dtype(HALVES, q=q)
    require_dtype((q.dtype, *FP8_TYPES), k=k)
    require_dtype(k.dtype, v=v)
    for part in q, k, v:
        require(part.shape[-1] * part.itemsize % 16 == 0, "a head must be a multiple of 16 bytes")
    requests, fetch = sequences(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, block_table)

    def descaled(numbers: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = fetch(numbers, positions)
        if k.dtype == q.dtype or k_scale is None or v_scale is None:
            return keys, values
        return keys.float() * k_scale.flatten()[0], values.float() * v_scale.flatten()[0]

    out = output_for(q, v, out, q.dtype)
    window = window_size_left, 0 if is_causal else window_size_right
    attention = Attention(descaled, softmax_scale, q.dtype, *window, sinks=softmax_sink)
    return [out, attention.run(q, requests, out)]
