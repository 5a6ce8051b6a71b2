"""RMS norms."""

import math

import torch
from torch import Tensor

from .checks import (
    FLOATS,
    front,
    require_aligned,
    require_among,
    require_contiguous,
    require_dtype,
    require_shape,
    rows_of,
)
from .registry import Out, reference


def normalized(input: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    """In float32."""
    wide = None if weight is None else weight.float()
    return torch.rms_norm(input.float(), input.shape[-1:], wide, epsilon)


@reference("_C")
def rms_norm(result: Out, input: Tensor, weight: Tensor | None, epsilon: float) -> None:
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, result=result, weight=weight)
    require_among((2, 3, 4), rank=input.dim())
    require_contiguous(weight=weight)
    hidden = input.shape[-1]
    if input.stride(-1) == 1:  # or it is copied first
        require_aligned(math.gcd(16, hidden * input.itemsize), input=input, weight=weight)
    if weight is not None and weight.dim() == 2:  # a row for each entry of the batch
        require_shape((len(input), hidden), weight=weight)
        spread = weight.view(len(input), *[1] * (input.dim() - 2), hidden)
        values = normalized(input, None, epsilon) * spread
    else:
        require_shape((hidden,), weight=weight)
        values = normalized(input, weight, epsilon)
    front(result, *input.shape).copy_(values)


@reference("_C")
def fused_add_rms_norm(input: Out, residual: Out, weight: Tensor | None, epsilon: float) -> None:
    rows_of(input).copy_(add_and_normalize(input, residual, weight, epsilon))


def add_and_normalize(
    input: Tensor, residual: Tensor, weight: Tensor | None, epsilon: float
) -> Tensor:
    """The sum is rounded into the residual before it is normalized."""
    require_dtype(FLOATS, input=input)
    require_dtype(input.dtype, residual=residual, weight=weight)
    require_contiguous(weight=weight)
    rows = rows_of(input)
    total = rows_of(residual, "residual")[: len(rows)].add_(rows)
    return normalized(total, None if weight is None else weight.view(-1), epsilon)
