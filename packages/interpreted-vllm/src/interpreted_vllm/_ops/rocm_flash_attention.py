"""The FlashAttention of vLLM's ROCm image, which MLA's prefill and image encoders use."""

import math

from torch import Tensor

from .attention import Attention
from .checks import HALVES, require_among, require_dtype, require_shape
from .flash_attention import output_for, sequences
from .registry import reference, require


@reference("flash_attn")
def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
) -> tuple[Tensor, Tensor]:
    require_dtype(HALVES, q=q)
    require_dtype(q.dtype, k=k, v=v)
    require_among(range(8, 257, 8), head_size=q.shape[-1])
    require_shape(k.shape, v=v)
    requests, fetch = sequences(q, k, v, cu_seqlens_q, cu_seqlens_k, None, None)
    require(
        all(request.queries <= math.ceil(max_seqlen_q / 128) * 128 for request in requests),
        f"a sequence has more queries than the tiles of max_seqlen_q {max_seqlen_q} cover",
    )
    right = 0 if causal else window_size_right
    out = output_for(q, v, None, q.dtype)
    return out, Attention(fetch, softmax_scale, q.dtype, window_size_left, right).run(
        q, requests, out
    )
