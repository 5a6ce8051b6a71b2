"""vllm-xpu-kernels' products of each token with its own adapter. An index below 0 is none."""

import torch
from torch import Tensor

from .checks import FLOATS, HALVES, require_contiguous, require_dtype, require_shape
from .registry import Out, reference, require


def _products(outputs: Tensor, inputs: Tensor, weights: Tensor, indices: Tensor) -> Tensor:
    require_contiguous(outputs=outputs, inputs=inputs, weights=weights, indices=indices)
    require_dtype(HALVES, inputs=inputs)
    require_dtype(inputs.dtype, weights=weights)
    require_dtype(FLOATS, outputs=outputs)
    require_dtype(torch.int64, indices=indices)
    matrices = weights.squeeze(1) if weights.dim() == 4 else weights
    require(matrices.dim() == 3, "weights must hold one matrix for each adapter")
    require_shape((len(outputs), matrices.shape[2]), inputs=inputs)
    require_shape((len(outputs),), indices=indices)
    return torch.einsum("tij,tj->ti", matrices.float()[indices.clamp(min=0)], inputs.float())


def _write(target: Tensor, values: Tensor, indices: Tensor, adds: bool) -> None:
    require_shape(values.shape, outputs=target)
    values = values.to(target.dtype)
    target.copy_(torch.where(indices[:, None] < 0, target, target + values if adds else values))


@reference("_xpu_C")
def bgmv_shrink(
    outputs: Out, inputs: Tensor, weights: Tensor, indices: Tensor, scale: float
) -> None:
    _write(outputs, _products(outputs, inputs, weights, indices) * scale, indices, adds=True)


@reference("_xpu_C")
def bgmv_expand(
    outputs: Out, inputs: Tensor, weights: Tensor, indices: Tensor, add_inputs: bool
) -> None:
    _write(outputs, _products(outputs, inputs, weights, indices), indices, add_inputs)


@reference("_xpu_C")
def bgmv_expand_slice(
    outputs: Out,
    inputs: Tensor,
    weights: Tensor,
    indices: Tensor,
    slice_offset: int,
    slice_size: int,
    add_inputs: bool,
) -> None:
    values = _products(outputs, inputs, weights, indices)
    _write(outputs.narrow(1, slice_offset, slice_size), values, indices, add_inputs)
