"""ROCm's matrix products for few tokens."""

import math

import torch
from torch import Tensor

from .._device.products import multiply
from .._device.state import GPU
from .checks import HALVES, front, require_among, require_contiguous, require_dense, require_dtype
from .eight_bits import FP8
from .registry import Out, reference, require


def _product(tokens: Tensor, weight: Tensor, multiple: int) -> Tensor:
    require_dtype(weight.dtype, activations=tokens)
    require_dense(1, activations=tokens, weight=weight)
    require(weight.shape[1] % multiple == 0, f"K must be a multiple of {multiple}")
    return multiply(tokens, weight.T)


def _with_bias(product: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    require_among(HALVES, dtype=dtype)
    if bias is not None and bias.numel():
        require_dtype(dtype, bias=bias)
        require_contiguous(bias=bias)
        # The kernels index it modulo its shape.
        rows, columns = (torch.arange(size) for size in product.shape)
        bias = torch.atleast_2d(bias)
        product += bias[rows[:, None] % len(bias), columns % bias.shape[1]]
    return product.to(dtype)


@reference("_rocm_C")
def LLMM1(in_a: Tensor, in_b: Tensor, rows_per_block: int) -> Tensor:
    require(len(in_b) == 1, f"LLMM1 takes one token, not {len(in_b)}")
    require_contiguous(weight=in_a)
    rows = rows_per_block if rows_per_block in (2, 4, 8, 16) else 4
    require(len(in_a) % rows == 0, f"M must be a multiple of {rows}, or the rest is not written")
    require(in_a.shape[1] <= 8192, "K above 8192 needs more threads than a block has")
    return _with_bias(_product(in_b, in_a, 8), None, in_b.dtype)


@reference("_rocm_C")
def wvSplitK(in_a: Tensor, in_b: Tensor, in_bias: Tensor | None, CuCount: int) -> Tensor:
    require_among(range(1, 6), N=len(in_b))
    return _with_bias(_product(in_b, in_a, 8), in_bias, in_b.dtype)


@reference("_rocm_C")
def wvSplitKrc(in_a: Tensor, in_b: Tensor, in_bias: Tensor | None, CuCount: int) -> Tensor:
    require(GPU.architecture == "gfx950", "wvSplitKrc is compiled for gfx950 only")
    require_among(range(9, 129), N=len(in_a))
    require_contiguous(weight=in_b)
    n, (m, k) = 1 << (len(in_a) - 1).bit_length(), in_b.shape
    units = math.ceil(m / 64) * math.ceil(k / 512) * min(n // 16, 4)
    require(units <= CuCount, f"this size needs {units} compute units, of {CuCount}")
    shard = 256 if n > 16 and 2 * units <= CuCount and k <= 11 * 256 else 512
    require(n * m * math.ceil(k / shard) <= 12 * 2**17, "the split-K workspace is too small")
    return _with_bias(_product(in_a, in_b, 8), in_bias, in_a.dtype)


@reference("_rocm_C")
def wvSplitKQ(
    in_a: Tensor,
    in_b: Tensor,
    in_bias: Tensor | None,
    out_c: Out,
    scale_a: Tensor,
    scale_b: Tensor,
    CuCount: int,
) -> None:
    require_among(range(1, 5), N=len(in_b))
    require_dtype(FP8, weight=in_a)
    require_dtype(torch.float32, scale_a=scale_a, scale_b=scale_b)
    product = _product(in_b, in_a, 16) * scale_a.flatten()[0] * scale_b.flatten()[0]
    front(out_c, *product.shape).copy_(_with_bias(product, in_bias, out_c.dtype))
