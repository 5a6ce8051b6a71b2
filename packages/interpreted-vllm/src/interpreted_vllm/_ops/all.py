"""Stands in for each of vLLM's extension modules. Importing it defines the operations."""

from .._settings import settings
from . import (  # noqa: F401
    activations,
    cache,
    copies,
    cutlass,
    flash_attention,
    fused_quantization,
    mla,
    moe_layout,
    moe_routing,
    norms,
    products,
    quantization,
    queries,
    rocm_attention,
    rocm_flash_attention,
    rotary,
    top_k,
    views,
    vocabulary,
)
from .registry import define_operations

if settings().gpu.accelerator == "xpu":  # last, since its varlen_fwd is not NVIDIA's
    from . import xpu, xpu_lora  # noqa: F401

define_operations()
