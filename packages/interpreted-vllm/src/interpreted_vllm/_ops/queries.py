"""What vLLM asks its build about the GPU."""

from .._device.state import GPU, device
from .registry import reference, require

# The compute capabilities that the official wheel has kernels for.
_CAPABILITIES = {
    "cutlass_scaled_mm_supports_fp8": range(89, 130),
    "cutlass_scaled_mm_supports_block_fp8": range(90, 130),
    "cutlass_scaled_mm_supports_fp4": range(100, 130),
    "cutlass_group_gemm_supported": range(90, 120),
    "mxfp4_experts_quant_supported": range(100, 120),
}


def _define(name: str) -> None:
    @reference("_C", name)
    def is_supported(cuda_device_capability: int) -> bool:
        return cuda_device_capability in _CAPABILITIES[name]


for _name in _CAPABILITIES:
    _define(_name)


@reference("_moe_C")
def moe_permute_unpermute_supported() -> bool:
    return True


@reference("_C_cuda_utils")
def get_max_shared_memory_per_block_device_attribute(device_id: int) -> int:
    require(device_id < device.count(), f"invalid device ordinal {device_id}")
    return GPU.shared_bytes
