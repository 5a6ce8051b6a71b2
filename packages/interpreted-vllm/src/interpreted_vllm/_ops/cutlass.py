"""CUTLASS's products of 8-bit matrices, with the limits that they have on Hopper."""

import math

import torch
from torch import Tensor

from .._device.products import multiply
from .checks import HALVES, require_aligned, require_contiguous, require_dtype, require_shape
from .registry import Out, reference, require

_BLOCK = 128


def _check(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, *dtypes: torch.dtype) -> None:
    require(a.dim() == b.dim() == 2 and a.shape[1] == len(b), "a and b cannot be multiplied")
    require_shape((len(a), b.shape[1]), out=out)
    require_dtype(dtypes, a=a)
    require_dtype(a.dtype, b=b)
    require_dtype(HALVES, out=out)
    require_dtype(out.dtype, bias=bias)
    require_contiguous(a=a, transposed_b=b.T, out=out, bias=bias)
    require(out.stride(0) % 16 == b.stride(1) % 16 == 0, "N and K must be multiples of 16")
    require_aligned(16, a=a, b=b.T, out=out)


def _is_by_row_and_column(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> bool:
    require_dtype(torch.float32, a_scales=a_scales, b_scales=b_scales)
    return a_scales.numel() in (1, len(a)) and b_scales.numel() in (1, b.shape[1])


def _finish(
    out: Tensor, product: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor | None
) -> None:
    require_contiguous(a_scales=a_scales, b_scales=b_scales)
    scaled = a_scales.view(-1, 1) * (b_scales.view(1, -1) * product.float())
    out.copy_(scaled if bias is None else scaled + bias.view(out.shape[1]))


@reference("_C")
def cutlass_scaled_mm(
    out: Out, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor | None
) -> None:
    _check(out, a, b, bias, torch.float8_e4m3fn, torch.int8)
    require_shape((b.shape[1],), bias=bias)
    if _is_by_row_and_column(a, b, a_scales, b_scales):
        return _finish(out, multiply(a, b), a_scales, b_scales, bias)
    k, n = b.shape
    require_dtype(torch.float8_e4m3fn, a=a)
    require(bias is None, "scales for blocks exclude a bias")
    require_shape((len(a), math.ceil(k / _BLOCK)), a_scales=a_scales)
    require_shape((math.ceil(k / _BLOCK), math.ceil(n / _BLOCK)), b_scales=b_scales)
    require_contiguous(transposed_a_scales=a_scales.T, transposed_b_scales=b_scales.T)
    of_a = a_scales.repeat_interleave(_BLOCK, 1)[:, :k]
    of_b = b_scales.repeat_interleave(_BLOCK, 0).repeat_interleave(_BLOCK, 1)[:k, :n]
    out.copy_(multiply(a.float() * of_a, b.float() * of_b))
    return None


@reference("_C")
def cutlass_scaled_mm_azp(
    out: Out,
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    azp_adj: Tensor,
    azp: Tensor | None,
    bias: Tensor | None,
) -> None:
    _check(out, a, b, bias, torch.int8)
    require(_is_by_row_and_column(a, b, a_scales, b_scales), "scales must be by row and column")
    require_dtype(torch.int32, azp_adj=azp_adj, azp=azp)
    require_contiguous(azp_adj=azp_adj, azp=azp)
    offsets = azp_adj.view(1, b.shape[1]) * (1 if azp is None else azp.view(len(a), 1))
    # The terms nearly cancel, and the kernel has them exactly, as integers.
    _finish(out, a.double() @ b.double() - offsets, a_scales, b_scales, bias)
