"""Stands in for `fused_moe_interface` of vllm_xpu_kernels, which vLLM imports for every model."""

from typing import Any

from .._errors import unsupported


class XpuFusedMoe:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise unsupported("Intel's compiled mixture of experts, XpuFusedMoe")
