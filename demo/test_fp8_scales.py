"""A test as it is written on an H100. The same mistake once failed on ROCm as vllm#32201."""

import torch
from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8
from vllm.platforms import current_platform


def test_each_scale_maps_its_group_onto_fp8():
    x = torch.randn(4, 128, device="cuda")
    _, scales = per_token_group_quant_fp8(x, 128)
    largest = torch.finfo(current_platform.fp8_dtype()).max
    torch.testing.assert_close(scales, x.abs().amax(1, keepdim=True) / largest)
