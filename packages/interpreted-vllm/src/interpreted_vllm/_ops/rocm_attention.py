"""ROCm's attention for sequences with one query."""

import math

import torch
from torch import Tensor

from .attention import Attention, Request, blocks_at
from .cache import values_by_token
from .checks import HALVES, require_among, require_contiguous, require_dense, require_dtype
from .eight_bits import FP8
from .registry import Out, reference, require

_PARTITION = 256


@reference("_rocm_C")
def paged_attention(
    out: Out,
    exp_sums: Tensor,
    max_logits: Tensor,
    tmp_out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    scale: float,
    block_tables: Tensor,
    seq_lens: Tensor,
    query_start_loc: Tensor | None,
    block_size: int,
    max_seq_len: int,
    alibi_slopes: Tensor | None,
    kv_cache_dtype: str,
    k_scale: Tensor,
    v_scale: Tensor,
    fp8_out_scale: Tensor | None,
    mfma_type: str,
    use_interleaved_v_cache: bool = False,
) -> None:
    count, (_, heads, head_size) = len(block_tables), query.shape
    partitions = math.ceil(max_seq_len / _PARTITION)
    is_fp8 = kv_cache_dtype != "auto"
    require_among(("auto", "fp8", "fp8_e4m3"), kv_cache_dtype=kv_cache_dtype)
    require_among(("f16", "fp8"), mfma_type=mfma_type if is_fp8 else "f16")
    require_among((64, 128), head_size=head_size)
    require_among((16, 32), block_size=block_size)
    require_among(range(1, 17), gqa_ratio=heads / num_kv_heads)
    require_among(range(1, 8 * 64 * _PARTITION + 1), max_seq_len=max_seq_len)
    require_dtype(HALVES, query=query)
    require_dtype((torch.uint8, FP8) if is_fp8 else query.dtype, key_cache=key_cache)
    require_dtype(query.dtype if fp8_out_scale is None else (torch.uint8, FP8), out=out)
    require_dtype(torch.int32, tables=block_tables, seq_lens=seq_lens, starts=query_start_loc)
    require_dtype(torch.float32, alibi_slopes=alibi_slopes)
    require_contiguous(out=out, tables=block_tables, seq_lens=seq_lens, starts=query_start_loc)
    require_dense(2, query=query, value_cache=value_cache)
    require_dense(3, key_cache=key_cache)
    require(key_cache.shape[3] == block_size, "block_size is not that of key_cache")
    require(
        min(exp_sums.numel(), max_logits.numel(), tmp_out.numel() // head_size)
        >= count * heads * partitions,
        "exp_sums, max_logits or tmp_out is too small for max_seq_len",
    )
    starts = list(range(count + 1)) if query_start_loc is None else query_start_loc.tolist()
    lengths = seq_lens.tolist()
    require(len(lengths) >= count < len(starts), "block_tables has more rows than sequences")
    requests = [
        Request(n, starts[n], 1, lengths[n], lengths[n] - 1)
        for n in range(count)
        if starts[n + 1] - starts[n] == 1  # the others are left to the prefill kernel
    ]
    require(
        all(request.keys <= partitions * _PARTITION for request in requests),
        f"a sequence is longer than the partitions of max_seq_len {max_seq_len} cover",
    )
    values_of = values_by_token(value_cache, key_cache, use_interleaved_v_cache)

    def fetch(numbers: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        blocks = blocks_at(block_tables, numbers, positions, block_size)
        offsets, n = positions % block_size, values_of.shape[2]
        keys = key_cache[blocks, :, :, offsets].flatten(3)
        values = values_of[blocks, offsets // n, offsets % n]
        if is_fp8:
            return keys.view(FP8).float() * k_scale, values.view(FP8).float() * v_scale
        return keys, values

    slopes = None if alibi_slopes is None else alibi_slopes.expand(count, heads)
    attention = Attention(fetch, scale, query.dtype, slopes=slopes)
    if fp8_out_scale is None:
        attention.run(query, requests, out.view(-1, heads, head_size))
    else:
        wide, rows = query.float(), [request.first_row for request in requests]
        attention.run(query, requests, wide)
        limit = torch.finfo(FP8).max
        scaled = (wide[rows] / fp8_out_scale).clamp(-limit, limit)
        out.view(FP8).view(-1, heads, head_size)[rows] = scaled.to(FP8)
