"""Rotary position embeddings."""

import torch
from torch import Tensor

from .checks import (
    FLOATS,
    HALVES,
    require_among,
    require_contiguous,
    require_dense,
    require_dtype,
    require_shape,
)
from .norms import normalized
from .registry import Out, reference, require


def angles(cos_sin_cache: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines, as [tokens, 1, pairs]."""
    require_dtype(FLOATS, cos_sin_cache=cos_sin_cache)
    require_dtype(torch.int64, positions=positions)
    require_contiguous(cos_sin_cache=cos_sin_cache, positions=positions)
    cos, sin = cos_sin_cache.index_select(0, positions.view(-1)).float().unsqueeze(1).chunk(2, -1)
    return cos, sin


def rotate(heads: Tensor, cos: Tensor, sin: Tensor, is_neox: bool) -> None:
    """The front of each of [tokens, heads, size], in place, at the precision of `cos`."""
    n = cos.shape[-1]
    x, y = (
        (heads[..., :n], heads[..., n : 2 * n])
        if is_neox
        else (heads[..., : 2 * n : 2], heads[..., 1 : 2 * n : 2])
    )
    turned = x * cos - y * sin
    y.copy_(y * cos + x * sin)
    x.copy_(turned)


def _heads(tensor: Tensor, positions: Tensor, head_size: int) -> Tensor:
    require(
        tensor.shape[: positions.dim()] == positions.shape,
        "query and key must have one row for each of the positions",
    )
    require_dense(1, query_or_key=tensor)
    count, rest = divmod(tensor.numel() // positions.numel(), head_size)
    require(not rest, f"query and key must hold whole heads of size {head_size}")
    return tensor.view(positions.numel(), count, head_size)


@reference("_C")
def rotary_embedding(
    positions: Tensor,
    query: Out,
    key: Out | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
) -> None:
    require_among((1, 2), rank_of_positions=positions.dim())
    require_dtype(FLOATS, query=query)
    require_dtype(query.dtype, key=key)
    require(cos_sin_cache.shape[1] + rope_dim_offset <= head_size, "rotary dim exceeds the head")
    if not positions.numel():
        return
    parts = [_heads(part, positions, head_size) for part in (query, key) if part is not None]
    queries, keys = parts[0], parts[-1]
    require(queries.shape[1] % keys.shape[1] == 0, "key heads must divide query heads")
    require(
        keys.shape[1] == 1 or keys.stride(1) == queries.stride(1),
        "the heads of key must be as far apart as those of query",
    )
    cos, sin = angles(cos_sin_cache, positions)
    for part in parts:
        rotate(part[..., rope_dim_offset:], cos, -sin if inverse else sin, is_neox)


@reference("_C")
def rotary_embedding_out(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    query_out: Out,
    key_out: Out | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
) -> None:
    require(positions.dim() == 1, "positions must have one dimension")
    require((key is None) == (key_out is None), "key and key_out go together")
    require_among((2, 3), rank_of_query=query.dim())
    require_dtype(FLOATS, query=query)
    require_dtype(query.dtype, key=key, query_out=query_out, key_out=key_out)
    require_among(range(0, head_size + 1, 2), rotary_dim=cos_sin_cache.shape[1])
    cos, sin = angles(cos_sin_cache, positions)
    for source, out in (query, query_out), (key, key_out):
        if source is not None and out is not None and len(positions):
            require(
                out.shape == source.shape and source.shape[2:] == (head_size,) * (query.dim() - 2),
                "query, key and their outputs must agree in shape",
            )
            heads = _heads(out, positions, head_size).copy_(_heads(source, positions, head_size))
            rotate(heads, cos, sin, is_neox)


@reference("_C")
def fused_qk_norm_rope(
    qkv: Out,
    num_heads_q: int,
    num_heads_k: int,
    num_heads_v: int,
    head_dim: int,
    eps: float,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin_cache: Tensor | None,
    is_neox: bool,
    position_ids: Tensor | None,
    forced_token_heads_per_warp: int = -1,
) -> None:
    require_among((64, 128, 256), head_dim=head_dim)
    require_dtype(HALVES, qkv=qkv)
    require_dtype((qkv.dtype, torch.float32), q_weight=q_weight)
    require_dtype(q_weight.dtype, k_weight=k_weight)
    require_contiguous(qkv=qkv, q_weight=q_weight, k_weight=k_weight)
    require_shape((head_dim,), q_weight=q_weight, k_weight=k_weight)
    require_shape((len(qkv), (num_heads_q + num_heads_k + num_heads_v) * head_dim), qkv=qkv)
    require(
        (cos_sin_cache is None) == (position_ids is None), "the cache and positions go together"
    )
    heads = qkv.unflatten(1, (-1, head_dim))[:, : num_heads_q + num_heads_k]
    weights = torch.cat([q_weight.expand(num_heads_q, -1), k_weight.expand(num_heads_k, -1)])
    values = normalized(heads, None, eps) * weights
    if cos_sin_cache is not None and position_ids is not None:
        require_shape((len(qkv),), position_ids=position_ids)
        require_among(range(0, head_dim + 1, 2), rotary_dim=cos_sin_cache.shape[1])
        rotate(values, *angles(cos_sin_cache, position_ids), is_neox)
    heads.copy_(values)
