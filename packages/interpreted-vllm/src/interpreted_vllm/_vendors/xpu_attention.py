"""Stands in for `flash_attn_interface` and `rotary`, the Python wrappers of vllm_xpu_kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import unsupported
from .._ops import all as _operations  # noqa: F401


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    max_seqlen_q: int,
    cu_seqlens_q: Tensor,
    max_seqlen_k: int,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = None,
    softcap: float | None = 0.0,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    return_softmax_lse: bool | None = False,
    out: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    s_aux: Tensor | None = None,
    num_splits_kv: int | None = None,
    is_mix_batch: bool = True,
    dynamic_causal: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Like the real kernels, it takes `softcap` and `alibi_slopes` and applies neither."""
    if q_descale is not None or dynamic_causal is not None:
        raise unsupported("q_descale and dynamic_causal in XPU's attention")
    if (k_descale is None) != (v_descale is None):
        raise NotImplementedError("k_descale and v_descale go together")
    is_paged = block_table is not None
    assert (seqused_k is not None) == is_paged != (cu_seqlens_k is not None), (
        "give block_table and seqused_k, or else cu_seqlens_k"
    )
    for descale in k_descale, v_descale:
        assert descale is None or descale.untyped_storage().nbytes() == descale.itemsize, (
            "a descale must be a view of one number"
        )
    out, lse = torch.ops._vllm_fa2_C.varlen_fwd(
        *(part if part.stride(-1) == 1 else part.contiguous() for part in (q, k, v)),
        *(out, cu_seqlens_q, cu_seqlens_k, seqused_k, block_table, k_descale, v_descale),
        q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale,
        *(s_aux, causal, *(window_size or (-1, -1))),
    )
    return (out, lse) if return_softmax_lse else out


def apply_rotary_emb(x: Tensor, cos: Tensor, sin: Tensor, is_neox: bool = False) -> Tensor:
    heads = x.reshape(-1, *x.shape[-2:]).contiguous()
    repeats, rest = divmod(len(heads), cos.shape[:-1].numel())
    assert not rest, "the rows of cos must divide the tokens"
    cos, sin = (part.reshape(-1, part.shape[-1]).repeat(repeats, 1) for part in (cos, sin))
    out = torch.empty_like(heads)
    torch.ops._xpu_C.apply_rotary_emb(out, heads, cos, sin, is_neox)
    return out.view(x.shape)
