"""Causal attention in torch, where it is faster. All other attention uses vLLM's kernel."""

import functools
import inspect
import itertools
from typing import Any

import torch
import triton
from vllm.v1.attention.backends import triton_attn
from vllm.v1.attention.ops.triton_unified_attention import unified_attention

_DEFAULTS = {
    **{name: p.default for name, p in inspect.signature(unified_attention).parameters.items()},
    "causal": True,
    "softcap": 0,
    "q_descale": None,
}
# Bounds and scratch space, and scales that count only in a quantized cache.
_WITHOUT_EFFECT = {
    *("max_seqlen_q", "max_seqlen_k", "k_descale", "v_descale", "seq_threshold_3D"),
    *("num_par_softmax_segments", "softmax_segm_output", "softmax_segm_max", "softmax_segm_expsum"),
}
_IN_TORCH = (
    *("q", "k", "v", "out", "cu_seqlens_q", "seqused_k"),
    *("softmax_scale", "window_size", "block_table"),
)


@functools.cache
def install() -> None:
    # The launcher of the kernel that fills the cache asks this, to choose its tile size.
    torch.cuda.get_device_capability = lambda device=None: (8, 0)
    if not triton.knobs.runtime.interpret:
        triton_attn.unified_attention = attend


def attend(**arguments: Any) -> None:
    """Any argument that torch's version does not know, now or in a later vLLM, means the kernel."""
    others = arguments.keys() - _WITHOUT_EFFECT - set(_IN_TORCH)
    if all(_is_default(name, arguments[name]) for name in others):
        causal_attention(*(arguments[name] for name in _IN_TORCH))
    else:
        unified_attention(**arguments)


def _is_default(name: str, value: Any) -> bool:
    return not isinstance(value, torch.Tensor) and bool(value == _DEFAULTS[name])


def causal_attention(
    queries: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    output: torch.Tensor,
    starts: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    window: tuple[int, int],
    block_table: torch.Tensor,
) -> None:
    """One request at a time, so that a result does not depend on its neighbours."""
    block_size = key_cache.shape[1]
    spans = itertools.pairwise(starts.tolist())
    for (start, end), length, blocks in zip(spans, lengths.tolist(), block_table, strict=False):
        if start == end:
            continue
        count = end - start
        # Blocks before the window may have been freed, and hold anything.
        first = max(length - count - window[0], 0) if window[0] >= 0 else 0
        used = blocks[first // block_size : -(-length // block_size)]
        keys, values = (
            cache.index_select(0, used).flatten(0, 1).narrow(0, first % block_size, length - first)
            for cache in (key_cache, value_cache)
        )
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            *(x.float().transpose(0, 1)[None] for x in (queries[start:end], keys, values)),
            _visible(count, length - first, window[0]),
            scale=scale,
            enable_gqa=True,
        )[0].transpose(0, 1)


@functools.lru_cache(maxsize=64)
def _visible(queries: int, keys: int, reach: int) -> torch.Tensor:
    earlier = torch.ones(queries, keys, dtype=torch.bool).tril_(keys - queries)
    return earlier.triu_(keys - queries - reach) if reach >= 0 else earlier
