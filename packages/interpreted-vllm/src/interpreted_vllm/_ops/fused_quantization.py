"""Norms and activations that quantize their result."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu

from .._errors import unsupported
from .activations import halves
from .checks import FLOATS, HALVES, front, require_among, require_contiguous, require_dtype, rows_of
from .eight_bits import FP8, FP8_TYPES, largest, saturated
from .norms import add_and_normalize, normalized
from .quantization import scales_for, smallest_scale
from .registry import Out, reference, require


def _store(result: Tensor, values: Tensor) -> None:
    front(result, *values.shape).copy_(saturated(values, result.dtype))


def _store_static(result: Tensor, values: Tensor, scale: Tensor) -> None:
    require_dtype(FP8_TYPES, result=result)
    require_dtype(torch.float32, scale=scale)
    _store(result, values.float() * (1 / scale.flatten()[0]))


def _check_dynamic(result: Tensor, scale: Tensor, scale_ub: Tensor | None) -> None:
    require_dtype((FP8, torch.int8) if scale_ub is None else FP8, result=result)
    require_dtype(torch.float32, scale=scale, scale_ub=scale_ub)


def _groups(rows: Tensor, group_size: int, scale_ue8m0: bool) -> Tensor:
    if scale_ue8m0:  # only XPU's operations have it
        raise unsupported("scale_ue8m0 in a fused quantization")
    require_among((64, 128), group_size=group_size)
    require(rows.shape[1] % group_size == 0, "group_size must divide the hidden size")
    return rows.unflatten(1, (-1, group_size))


def _store_scales(out: Tensor, scales: Tensor, is_transposed: bool, column: int) -> None:
    """The kernels go by the flag, whatever the strides of `out`."""
    tokens, groups, _ = scales.shape
    require(out.numel() >= scales.numel(), "the tensor for the scales is too small")
    out.as_strided((tokens, groups), (1, column) if is_transposed else (groups, 1)).copy_(
        scales[..., 0]
    )


def _norm(input: Tensor, weight: Tensor, epsilon: float, residual: Tensor | None) -> Tensor:
    """Unlike fused_add_rms_norm, it keeps the sum in float32, and rounds before the weight."""
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, weight=weight, residual=residual)
    require_contiguous(weight=weight, residual=residual)
    rows = rows_of(input).float()
    if residual is not None:
        rows = rows + rows_of(residual)
        rows_of(residual).copy_(rows)
    return (normalized(rows, None, epsilon).to(input.dtype) * weight).float()


@reference("_C")
def rms_norm_static_fp8_quant(
    result: Out, input: Tensor, weight: Tensor, scale: Tensor, epsilon: float
) -> None:
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, weight=weight)
    require_contiguous(weight=weight)
    _store_static(result, normalized(rows_of(input), weight, epsilon).to(input.dtype), scale)


@reference("_C")
def fused_add_rms_norm_static_fp8_quant(
    result: Out, input: Tensor, residual: Out, weight: Tensor, scale: Tensor, epsilon: float
) -> None:
    require_contiguous(residual=residual)
    values = add_and_normalize(input, residual, weight, epsilon)
    _store_static(result, values.to(input.dtype), scale)


@reference("_C")
def rms_norm_dynamic_per_token_quant(
    result: Out,
    input: Tensor,
    weight: Tensor,
    scale: Out,
    epsilon: float,
    scale_ub: Tensor | None,
    residual: Out | None,
) -> None:
    _check_dynamic(result, scale, scale_ub)
    rows = _norm(input, weight, epsilon, residual)
    scales = front(scale, len(rows), 1).copy_(scales_for(rows, result.dtype, scale_ub))
    _store(result, rows * (1 / scales) if result.dtype == torch.int8 else rows / scales)


@reference("_C")
def rms_norm_per_block_quant(
    result: Out,
    input: Tensor,
    weight: Tensor,
    scale: Out,
    epsilon: float,
    scale_ub: Tensor | None,
    residual: Out | None,
    group_size: int,
    is_scale_transposed: bool,
    scale_ue8m0: bool = False,
) -> None:
    _check_dynamic(result, scale, scale_ub)
    stride = scale.stride(1)
    require(stride == 1 or is_scale_transposed, "scale is transposed, but not said to be")
    groups = _groups(_norm(input, weight, epsilon, residual), group_size, scale_ue8m0)
    scales = scales_for(groups, result.dtype, scale_ub)
    _store_scales(scale, scales, is_scale_transposed, math.ceil(len(groups) / stride) * stride)
    _store(result, groups * (1 / scales))


@reference("_C")
def silu_and_mul_quant(result: Out, input: Tensor, scale: Tensor) -> None:
    require_dtype(HALVES, input=input)
    require_contiguous(input=input)
    require(input.shape[-1] % 2 == 0, "the last dimension of input must be even")
    gate, up = halves(input)
    _store_static(result, silu(gate) * up, scale)


@reference("_C")
def silu_and_mul_per_block_quant(
    out: Out,
    input: Tensor,
    scales: Out,
    group_size: int,
    scale_ub: Tensor | None = None,
    is_scale_transposed: bool = False,
    scale_ue8m0: bool = False,
) -> None:
    _check_dynamic(out, scales, scale_ub)
    require_dtype(HALVES, input=input)
    require_contiguous(input=input)
    require(input.shape[1:] == (2 * out.shape[-1],), "input must be [tokens, 2 * hidden]")
    gate, up = halves(input.float())
    groups = _groups(silu(gate) * up, group_size, scale_ue8m0)
    found = groups.abs().amax(-1, keepdim=True) / largest(out.dtype)
    if scale_ub is not None:  # here it bounds the scale, and not the values
        found = found.minimum(scale_ub)
    found = found.clamp(min=smallest_scale(out.dtype))
    _store_scales(scales, found, is_scale_transposed, len(groups))
    _store(out, groups / found)
