"""Imported as `flash_attn`, the Python wrapper of ROCm's FlashAttention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import unsupported
from .._ops import all as _operations  # noqa: F401


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor, None]:
    if dropout_p or softcap or alibi_slopes is not None or block_table is not None:
        raise unsupported("dropout, softcap, ALiBi and block tables in ROCm's flash_attn")
    if q.shape[-1] % 8:
        raise unsupported("heads that are no multiple of 8 in ROCm's flash_attn")
    q, k, v = (part if part.stride(-1) == 1 else part.contiguous() for part in (q, k, v))
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    out, lse = torch.ops.flash_attn._flash_attn_varlen_forward(
        q, k, v, cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), scale, causal, *window_size
    )
    return (out, lse, None) if return_attn_probs else out
