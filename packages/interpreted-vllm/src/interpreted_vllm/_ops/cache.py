"""Writes to a paged KV cache."""

import torch
from torch import Tensor

from .checks import FLOATS, require_contiguous, require_dense, require_dtype
from .eight_bits import to_cache
from .registry import Out, reference, require


def places(slot_mapping: Tensor, block_size: int) -> tuple[Tensor | slice, Tensor, Tensor]:
    """The tokens that are no padding, and the block and the offset in it of each."""
    require_dtype(torch.int64, slot_mapping=slot_mapping)
    require_contiguous(slot_mapping=slot_mapping)
    slots = slot_mapping.view(-1)[: len(slot_mapping)]
    has_padding = min(slots.tolist(), default=0) < 0
    tokens = (slots >= 0).nonzero()[:, 0] if has_padding else slice(len(slots))
    slots = slots[tokens]
    return tokens, slots // block_size, slots % block_size


def values_by_token(value_cache: Tensor, key_cache: Tensor, is_interleaved: bool) -> Tensor:
    """ROCm's V cache as [block, offset // n, offset % n, head, size]."""
    _, heads, chunks, block_size, x = key_cache.shape
    n = x if is_interleaved else block_size
    return value_cache.view(-1, heads, block_size // n, chunks * x, n).permute(0, 2, 4, 1, 3)


def _check(key: Tensor, value: Tensor, k_scale: Tensor, v_scale: Tensor, cache_dtype: str) -> None:
    require_dtype(FLOATS, key=key)
    require_dtype(key.dtype, value=value)
    require_dense(2, key=key, value=value)
    if cache_dtype.startswith("fp8"):
        require_dtype(torch.float32, k_scale=k_scale, v_scale=v_scale)


@reference("_C_cache_ops")
def reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Out,
    value_cache: Out,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: Tensor,
    v_scale: Tensor,
    interleaved_v: bool = False,
) -> None:
    _check(key, value, k_scale, v_scale, kv_cache_dtype)
    require_contiguous(key_cache=key_cache, value_cache=value_cache)
    _, heads, chunks, block_size, x = key_cache.shape
    require(heads * chunks <= 512, f"only 512 chunks of a token are written, of {heads * chunks}")
    tokens, blocks, offsets = places(slot_mapping, block_size)
    keys = to_cache(key[tokens], key_cache, kv_cache_dtype, k_scale.view(-1)[:1])
    key_cache[blocks, :, :, offsets] = keys.unflatten(2, (chunks, x))
    target = values_by_token(value_cache, key_cache, interleaved_v)
    target[blocks, offsets // target.shape[2], offsets % target.shape[2]] = to_cache(
        value[tokens], value_cache, kv_cache_dtype, v_scale.view(-1)[:1]
    )


@reference("_C_cache_ops")
def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Out,
    value_cache: Out,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: Tensor,
    v_scale: Tensor,
) -> None:
    _check(key, value, k_scale, v_scale, kv_cache_dtype)
    require_dense(1, key_cache=key_cache, value_cache=value_cache)
    require(
        key_cache.stride()[:2] == value_cache.stride()[:2]
        and (key.shape[1] == 1 or key_cache.stride(2) == value_cache.stride(2)),
        "key_cache and value_cache must have the same strides",
    )
    require(
        k_scale.shape == v_scale.shape and k_scale.numel() in (1, key.shape[1]),
        "k_scale and v_scale must both hold one scale, or one for each head",
    )
    tokens, blocks, offsets = places(slot_mapping, key_cache.shape[1])
    for new, cache, scale in (key, key_cache, k_scale), (value, value_cache, v_scale):
        stored = to_cache(new[tokens], cache, kv_cache_dtype, scale.reshape(-1, 1))
        cache[blocks, offsets, : new.shape[1], : new.shape[2]] = stored
