"""The cache of multi-head latent attention, which has one row for each token."""

import torch
from torch import Tensor

from .cache import places
from .checks import FLOATS, HALVES, require_among, require_dense, require_dtype, require_shape
from .eight_bits import FP8, cache_type, largest, to_cache
from .registry import Out, reference, require
from .rotary import angles, rotate


@reference("_C_cache_ops")
def concat_and_cache_mla(
    kv_c: Tensor,
    k_pe: Tensor,
    kv_cache: Out,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    scale: Tensor,
    skip_scale: bool = False,
) -> None:
    require_dtype(FLOATS, kv_c=kv_c)
    require_dtype(kv_c.dtype, k_pe=k_pe)
    require_dense(1, kv_c=kv_c, k_pe=k_pe, kv_cache=kv_cache)
    tokens, blocks, offsets = places(slot_mapping, kv_cache.shape[1])
    if kv_cache_dtype == "fp8_ds_mla":
        packed = _packed(kv_c[tokens], k_pe[tokens], kv_cache.shape[2] * kv_cache.itemsize)
        kv_cache[blocks, offsets] = packed.view(kv_cache.dtype)
        return
    require(kv_cache.shape[2] == kv_c.shape[1] + k_pe.shape[1], "a cache row must hold both parts")
    rows = torch.cat([kv_c[tokens].flatten(1), k_pe[tokens].flatten(1)], 1)
    kv_cache[blocks, offsets] = to_cache(rows, kv_cache, kv_cache_dtype, 1 if skip_scale else scale)


def _packed(kv_c: Tensor, k_pe: Tensor, size: int) -> Tensor:
    """DeepSeek's bytes: four tiles of FP8, their scales, and the rotary part unquantized."""
    require_dtype(HALVES, kv_c=kv_c)
    layouts = (512, 64, 656), (512, 0, 656), (512, 0, 528)
    require_among(layouts, sizes=(kv_c.shape[1], k_pe.shape[1], size))
    tiles = kv_c.float().unflatten(1, (4, 128))
    scales = (tiles.abs().amax(2, keepdim=True) / largest(FP8)).clamp(min=1e-4).log2().ceil().exp2()
    parts = (
        (tiles / scales).to(FP8),
        scales,
        k_pe if k_pe.shape[1] else kv_c.new_zeros(len(kv_c), 64),
    )
    return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], 1)[:, :size]


@reference("_C_cache_ops")
def concat_and_cache_mla_rope_fused(
    positions: Tensor,
    q_pe: Out,
    k_pe: Out,
    kv_c: Tensor,
    cos_sin_cache: Tensor,
    is_neox: bool,
    slot_mapping: Tensor,
    kv_cache: Out,
    kv_cache_dtype: str,
    kv_cache_scale: Tensor,
) -> None:
    count, _, size = q_pe.shape
    require(len(slot_mapping) <= count == len(kv_c), "q_pe and kv_c need a row for each slot")
    require(cos_sin_cache.shape[1] == size, "all of q_pe must be rotated")
    require_shape((count,), positions=positions)
    require_shape((count, size), k_pe=k_pe)
    require_dtype(q_pe.dtype, k_pe=k_pe, cos_sin_cache=cos_sin_cache)
    require_dense(1, q_pe=q_pe)
    tokens, _, _ = places(slot_mapping, kv_cache.shape[1])  # padding is not rotated either
    cos, sin = (part.to(q_pe.dtype) for part in angles(cos_sin_cache, positions[tokens]))
    for heads in q_pe, k_pe.unsqueeze(1):
        rotate(chosen := heads[tokens].clone(), cos, sin, is_neox)
        heads[tokens] = chosen
    concat_and_cache_mla(kv_c, k_pe, kv_cache, slot_mapping, kv_cache_dtype, kv_cache_scale)


def _gather(
    cache: Tensor, table: Tensor, cu_seq_lens: Tensor, starts: Tensor | None, limit: int
) -> tuple[Tensor, Tensor]:
    """The rows of the output that are written, and their entries."""
    require_dtype(torch.int32, block_table=table, cu_seq_lens=cu_seq_lens, seq_starts=starts)
    bounds = cu_seq_lens.clamp(max=limit).long()
    requests = torch.repeat_interleave(bounds.diff().clamp(min=0))
    rows = bounds[0] + torch.arange(len(requests))
    positions = rows - bounds[requests] + (0 if starts is None else starts[requests])
    is_listed = positions // cache.shape[1] < table.shape[1]
    rows, requests, positions = rows[is_listed], requests[is_listed], positions[is_listed]
    return rows, cache[table[requests, positions // cache.shape[1]], positions % cache.shape[1]]


@reference("_C_cache_ops")
def gather_and_maybe_dequant_cache(
    src_cache: Tensor,
    dst: Out,
    block_table: Tensor,
    cu_seq_lens: Tensor,
    token_to_seq: Tensor,
    num_tokens: int,
    kv_cache_dtype: str,
    scale: Tensor,
    seq_starts: Tensor | None,
) -> None:
    require_among((320, 512, 576), head_dim=dst.shape[-1])
    require_dtype(FLOATS, dst=dst)
    require_dense(1, src_cache=src_cache, dst=dst)
    rows, entries = _gather(src_cache, block_table, cu_seq_lens, seq_starts, num_tokens)
    if dtype := cache_type(kv_cache_dtype):
        entries = (entries.view(dtype).float() * scale).to(dst.dtype)
    require_dtype(dst.dtype, src_cache=entries)
    dst[rows] = entries.view(len(rows), *dst.shape[1:])


@reference("_C_cache_ops")
def cp_gather_cache(
    src_cache: Tensor,
    dst: Out,
    block_table: Tensor,
    cu_seq_lens: Tensor,
    batch_size: int,
    seq_starts: Tensor | None,
) -> None:
    require_dtype(src_cache.dtype, dst=dst)
    require_among((1, 2, 4), element_size=dst.itemsize)
    require(batch_size == len(cu_seq_lens) - 1, "batch_size does not match cu_seq_lens")
    rows, entries = _gather(src_cache, block_table, cu_seq_lens, seq_starts, len(dst))
    dst[rows] = entries.view(len(rows), *dst.shape[1:])


@reference("_C_cache_ops")
def concat_mla_q(ql_nope: Tensor, q_pe: Tensor, q_out: Out) -> None:
    require_dtype(HALVES, ql_nope=ql_nope)
    require_dtype(ql_nope.dtype, q_pe=q_pe, q_out=q_out)
    require_dense(1, ql_nope=ql_nope, q_pe=q_pe, q_out=q_out)
    # Larger multiples of 512 pass the real check, but the kernel copies 512.
    require_among([(512, 64, 576)], sizes=(ql_nope.shape[2], q_pe.shape[2], q_out.shape[2]))
    q_out[: len(ql_nope), : ql_nope.shape[1]] = torch.cat([ql_nope, q_pe], -1)
