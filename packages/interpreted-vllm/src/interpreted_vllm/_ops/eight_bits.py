"""The GPU's 8-bit types, and how its kernels convert to them."""

import torch
from torch import Tensor

from .._device.state import GPU
from .checks import require_among

FP8 = torch.float8_e4m3fnuz if GPU.architecture == "gfx942" else torch.float8_e4m3fn
# What a kernel can be asked to quantize to.
FP8_TYPES = (torch.float8_e4m3fn,) + {
    "cuda": (),
    "rocm": (torch.float8_e4m3fnuz,),
    "xpu": (torch.float8_e5m2,),
}[GPU.accelerator]
_CACHE_TYPES = {
    **dict.fromkeys(("auto", "float16", "bfloat16")),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_ds_mla"), FP8),
    **({} if GPU.accelerator == "rocm" else {"fp8_e5m2": torch.float8_e5m2}),
}


def largest(dtype: torch.dtype) -> float:
    """Quantization leaves the top value of AMD's type unused."""
    if dtype == torch.float8_e4m3fnuz:
        return 224.0
    return float((torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max)


def reciprocal(scale: Tensor) -> Tensor:
    """Zeros have a scale of 0, and stay zeros."""
    return torch.where(scale == 0, 0, 1 / scale)


def saturated(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.int8:
        return values.round().clamp(-128, 127).to(dtype)
    return values.clamp(-largest(dtype), largest(dtype)).to(dtype)


def cache_type(kv_cache_dtype: str) -> torch.dtype | None:
    """None for a cache that is not quantized."""
    require_among(tuple(_CACHE_TYPES), kv_cache_dtype=kv_cache_dtype)
    return _CACHE_TYPES[kv_cache_dtype]


def to_cache(values: Tensor, cache: Tensor, kv_cache_dtype: str, scale: Tensor | float) -> Tensor:
    """The bits that a kernel stores for these values, in the dtype of the cache's tensor."""
    if dtype := cache_type(kv_cache_dtype):
        limit = torch.finfo(dtype).max
        values = (values.float() / scale).clamp(-limit, limit).to(dtype)
    if values.itemsize != cache.itemsize:
        raise RuntimeError(f"a {cache.dtype} cache cannot hold {values.dtype} ({kv_cache_dtype})")
    return values.view(cache.dtype)
