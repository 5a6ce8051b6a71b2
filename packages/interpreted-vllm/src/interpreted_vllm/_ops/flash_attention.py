"""FlashAttention 2 and 3, as vLLM builds them."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from .._device.state import device
from .._errors import unsupported
from .attention import Attention, Fetch, Request, blocks_at
from .checks import (
    HALVES,
    require_aligned,
    require_among,
    require_contiguous,
    require_dense,
    require_dtype,
    require_shape,
)
from .registry import Out, reference, require

_FP8 = torch.float8_e4m3fn


def sequences(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None,
    seqused_k: Tensor | None,
    table: Tensor | None,
) -> tuple[list[Request], Fetch]:
    """The requests of a batch, and how to get their keys from a paged or a packed layout."""
    count = cu_seqlens_q.numel() - 1
    lengths = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "seqused_k": seqused_k}
    require_dtype(torch.int32, block_table=table, **lengths)
    require_contiguous(**lengths)
    require_dense(1, q=q, k=k, v=v, block_table=table)
    require_aligned(16, q=q, k=k, v=v)
    require_shape((count + 1,), cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    require_shape((count,), seqused_k=seqused_k)
    require(q.dim() == 3, "q must be [tokens, heads, head_size]")
    require(k.dim() == (3 if table is None else 4), "k must have 4 dimensions if paged, or else 3")
    require_shape((*v.shape[:-1], q.shape[-1]), k=k)
    require(q.shape[1] % k.shape[-2] == 0, "the heads of k and v must divide those of q")
    if table is not None:
        require_shape((count, table.shape[-1]), block_table=table)
    if seqused_k is None:
        assert cu_seqlens_k is not None
        seqused_k = cu_seqlens_k.diff()
    spans = zip(pairwise(cu_seqlens_q.tolist()), seqused_k.tolist(), strict=True)
    requests = [
        Request(n, start, end - start, keys, keys - (end - start))
        for n, ((start, end), keys) in enumerate(spans)
        if end > start and device.capture is None  # a capture does no work
    ]

    def fetch(numbers: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        if table is not None:
            place = blocks_at(table, numbers, positions, k.shape[1]), positions % k.shape[1]
            return k[place], v[place]
        assert cu_seqlens_k is not None
        rows = cu_seqlens_k[numbers] + positions
        return k[rows], v[rows]

    return requests, fetch


def output_for(q: Tensor, v: Tensor, out: Tensor | None, dtype: torch.dtype) -> Tensor:
    shape = (*q.shape[:2], v.shape[-1])
    require_dtype(dtype, out=out)
    require_shape(shape, out=out)
    require_dense(1, out=out)
    require_aligned(16, out=out)
    return torch.empty(shape, dtype=dtype) if out is None else out


@reference("_vllm_fa2_C")
def varlen_fwd(
    q: Out,
    k: Tensor,
    v: Tensor,
    out: Out | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    seqused_k: Tensor | None,
    leftpad_k: Tensor | None,
    block_table: Tensor | None,
    alibi_slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    p_dropout: float,
    softmax_scale: float,
    zero_tensors: bool,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    return_softmax: bool,
    num_splits: int,
    gen: Tensor | None,
) -> list[Tensor]:
    if leftpad_k is not None or zero_tensors:
        raise unsupported("FlashAttention's leftpad_k and zero_tensors")
    require(not p_dropout and not return_softmax and gen is None, "this build has no dropout")
    require_dtype(HALVES, q=q)
    require_dtype(q.dtype, k=k, v=v)
    require_among(range(8, 257, 8), head_size=q.shape[-1])
    require_shape(k.shape, v=v)
    require(block_table is None or k.shape[1] % 16 == 0, "the block size must be a multiple of 16")
    count, heads = len(cu_seqlens_q) - 1, q.shape[1]
    require(count > 0, "the batch is empty")
    requests, fetch = sequences(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, block_table)
    require(
        all(request.queries <= math.ceil(max_seqlen_q / 128) * 128 for request in requests),
        f"a sequence has more queries than the tiles of max_seqlen_q {max_seqlen_q} cover",
    )
    if alibi_slopes is not None:
        require_dtype(torch.float32, alibi_slopes=alibi_slopes)
        require_dense(1, alibi_slopes=alibi_slopes)
        require_among(((heads,), (count, heads)), shape_of_alibi_slopes=alibi_slopes.shape)
        alibi_slopes = alibi_slopes.expand(count, heads)
    if is_causal and (max_seqlen_q > 1 or alibi_slopes is not None):
        window_size_right = 0
    left, right = (-1 if n >= max_seqlen_k else n for n in (window_size_left, window_size_right))
    out = output_for(q, v, out, q.dtype)
    attention = Attention(
        fetch, softmax_scale, q.dtype, left, right, softcap, alibi_slopes, splits=num_splits
    )
    lse = attention.run(q, requests, out)
    # Version 2 marks a query that sees no key with the other infinity.
    return [out, lse.masked_fill_(lse == -math.inf, math.inf)]


@reference("_vllm_fa3_C")
def fwd(
    q: Out,
    k: Tensor,
    v: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    q_v: Tensor | None,
    out: Out | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    cu_seqlens_k_new: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    max_seqlen_q: int | None,
    max_seqlen_k: int | None,
    page_table: Tensor | None,
    kv_batch_idx: Tensor | None,
    leftpad_k: Tensor | None,
    rotary_cos: Tensor | None,
    rotary_sin: Tensor | None,
    seqlens_rotary: Tensor | None,
    q_descale: Tensor | None,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    is_rotary_interleaved: bool,
    scheduler_metadata: Tensor | None,
    num_splits: int,
    pack_gqa: bool | None,
    sm_margin: int,
    s_aux: Tensor | None,
    cp_world_size: int,
    cp_rank: int,
    cp_tot_seqused_k: Tensor | None,
) -> list[Tensor]:
    require(k_new is None and rotary_cos is None, "this build cannot append keys and values")
    require(0 <= cp_rank < cp_world_size, "cp_rank must be below a positive cp_world_size")
    if cp_world_size > 1:
        raise unsupported("FlashAttention with context parallelism")
    if (
        cu_seqlens_q is None
        or (cu_seqlens_k is None and (page_table is None or seqused_k is None))
        or any(each is not None for each in (seqused_q, kv_batch_idx, leftpad_k))
    ):
        raise unsupported("FlashAttention on a batch that is padded, rather than packed or paged")
    if max_seqlen_q is None or max_seqlen_k is None:
        raise unsupported("FlashAttention without max_seqlen_q and max_seqlen_k")
    require(cu_seqlens_k is None or page_table is None, "cu_seqlens_k excludes a page table")
    require(num_splits <= 256, "num_splits must be at most 256")
    _check_heads(q, k, v, q_v, s_aux)
    requests, fetch = sequences(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_k, page_table)
    count, is_fp8 = len(cu_seqlens_q) - 1, q.dtype == _FP8
    require_dtype(torch.int32, scheduler_metadata=scheduler_metadata)
    require_shape((_metadata_size(count),), scheduler_metadata=scheduler_metadata)
    if is_fp8:
        descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
        require_shape((count, k.shape[-2]), **descales)
        require_dtype(torch.float32, **descales)

    def prepared(numbers: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = fetch(numbers, positions)
        if q_v is not None:  # its product with the values is added to the scores
            keys = torch.cat([keys, values], -1)
        if is_fp8:
            of_q, of_k, of_v = (
                1 if each is None else each[numbers].unsqueeze(-1) for each in descales.values()
            )
            return keys.float() * (of_q * of_k), values.float() * of_v
        return keys, values

    # A window that the stated maximums make needless is dropped, even if they are too low.
    left = -1 if window_size_left >= max_seqlen_k - 1 else window_size_left
    right = 0 if is_causal else -1 if window_size_right >= max_seqlen_q - 1 else window_size_right
    out = output_for(q, v, out, torch.bfloat16 if is_fp8 else q.dtype)
    attention = Attention(
        prepared, softmax_scale, q.dtype, left, right, softcap, sinks=s_aux, splits=num_splits
    )
    lse = attention.run(q if q_v is None else torch.cat([q, q_v], -1), requests, out)
    return [out, lse, torch.empty(0), torch.empty(0)]


def _check_heads(q: Tensor, k: Tensor, v: Tensor, q_v: Tensor | None, sinks: Tensor | None) -> None:
    require_dtype((*HALVES, _FP8), q=q)
    require_dtype(q.dtype, k=k, v=v, q_v=q_v)
    heads, size, size_v, step = q.shape[-2], q.shape[-1], v.shape[-1], 16 // q.itemsize
    require_among(range(0 if q_v is not None else step, 257, step), head_size=size)
    require_among(range(step, 256 * q.itemsize + 1, step), head_size_of_v=size_v)
    require(
        size == size_v or size <= 64 or (128 < size <= 192 and 96 < size_v <= 128),
        f"there is no kernel for head sizes of {size} in q and {size_v} in v",
    )
    if q_v is not None:
        require_dtype(HALVES, q_v=q_v)
        require_shape((*q.shape[:-1], size_v), q_v=q_v)
        require_dense(1, q_v=q_v)
        require(size <= 64 and size_v >= 256, "q_v needs heads up to 64 in q, and from 256 in v")
    if sinks is not None:
        require_dtype(torch.bfloat16, s_aux=sinks)
        require_shape((heads,), s_aux=sinks)
        require_contiguous(s_aux=sinks)
        require(heads <= 64 and size == size_v, "sinks need at most 64 heads, of one size")


def _metadata_size(batch_size: int) -> int:
    """The largest that the real one returns, so that vLLM's buffer is held to it."""
    return 1 + 4 * math.ceil(batch_size / 4) * 4


@reference("_vllm_fa3_C")
def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads: int,
    num_heads_k: int,
    headdim: int,
    headdim_v: int,
    qkv_dtype: torch.dtype,
    seqused_k: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    cu_seqlens_k_new: Tensor | None,
    seqused_q: Tensor | None,
    leftpad_k: Tensor | None,
    page_size: int | None,
    max_seqlen_k_new: int,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    has_softcap: bool,
    num_splits: int,
    pack_gqa: bool | None,
    sm_margin: int,
) -> Tensor:
    require_among((*HALVES, _FP8), qkv_dtype=qkv_dtype)
    require(num_heads % num_heads_k == 0, "the heads of k and v must divide those of q")
    require_dtype(torch.int32, seqused_k=seqused_k, cu_seqlens_q=cu_seqlens_q)
    return torch.zeros(_metadata_size(batch_size), dtype=torch.int32)
