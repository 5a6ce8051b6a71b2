"""Quantization to 8 bits."""

import torch
from torch import Tensor

from .checks import FLOATS, front, require_among, require_contiguous, require_dtype, rows_of
from .eight_bits import FP8_TYPES, largest, reciprocal, saturated
from .registry import Out, reference, require


def scales_for(values: Tensor, dtype: torch.dtype, upper_bound: Tensor | None = None) -> Tensor:
    """One for each row. The bound is on the row's largest value."""
    top = values.abs().amax(-1, keepdim=True)
    if upper_bound is not None:
        require_dtype(torch.float32, scale_ub=upper_bound)
        top = top.minimum(upper_bound)
    return (top / largest(dtype)).clamp(min=smallest_scale(dtype))


def smallest_scale(dtype: torch.dtype) -> float:
    return 2.0**-23 if dtype == torch.int8 else 1 / (largest(dtype) * 512)


def _rows(result: Tensor, input: Tensor, scale: Tensor, *dtypes: torch.dtype) -> Tensor:
    require_dtype(FLOATS, input=input)
    require_dtype(dtypes, result=result)
    require_dtype(torch.float32, scale=scale)
    return rows_of(input).float()


def _store(result: Tensor, rows: Tensor) -> None:
    """The result may have more rows, as padding."""
    rows_of(result, "result")[: len(rows)].copy_(saturated(rows, result.dtype))


@reference("_C")
def static_scaled_fp8_quant(
    result: Out, input: Tensor, scale: Tensor, group_shape: list[int] | None = None
) -> None:
    rows = _rows(result, input, scale, *FP8_TYPES)
    if scale.numel() == 1:
        return _store(result, rows * reciprocal(scale.view(())))
    require_among((1, 2), rank_of_scale=scale.dim())
    counts = tuple(scale.shape)
    if group_shape is not None:
        require(len(group_shape) == 2, "group_shape must have two entries")
        counts = tuple(
            1 if n == -1 else size // n for size, n in zip(rows.shape, group_shape, strict=True)
        )
    require(len(counts) == 2, "a scale of one dimension needs a group_shape")
    require(
        counts == scale.shape or (scale.dim() == 1 and sorted(counts) == [1, len(scale)]),
        f"group_shape {group_shape} does not match a scale of shape {tuple(scale.shape)}",
    )
    (tokens, hidden), (m, n) = rows.shape, counts
    require(tokens % m == hidden % n == 0, "the shape of scale must divide that of input")
    scaled = rows.reshape(m, tokens // m, n, hidden // n) * reciprocal(scale.reshape(m, 1, n, 1))
    return _store(result, scaled.view(tokens, hidden))


@reference("_C")
def dynamic_scaled_fp8_quant(result: Out, input: Tensor, scale: Out) -> None:
    rows = _rows(result, input, scale, *FP8_TYPES)
    found = front(scale, 1).fill_(rows.abs().max() / largest(result.dtype) if len(rows) else 0)
    _store(result, rows * reciprocal(found))


@reference("_C")
def dynamic_per_token_scaled_fp8_quant(
    result: Out, input: Tensor, scale: Out, scale_ub: Tensor | None
) -> None:
    rows = _rows(result, input, scale, *FP8_TYPES)
    _store(
        result, rows / front(scale, len(rows), 1).copy_(scales_for(rows, result.dtype, scale_ub))
    )


@reference("_C")
def static_scaled_int8_quant(result: Out, input: Tensor, scale: Tensor, azp: Tensor | None) -> None:
    require_contiguous(input=input, result=result)
    require_dtype(torch.int32, azp=azp)
    require(scale.numel() == 1 and (azp is None or azp.numel() == 1), "one scale and one azp only")
    rows, scale = _rows(result, input, scale, torch.int8), scale.view(())
    # The zero point may be too large for float32 to add exactly.
    _store(result, rows / scale if azp is None else (rows * (1 / scale)).round().double() + azp)


@reference("_C")
def dynamic_scaled_int8_quant(result: Out, input: Tensor, scale: Out, azp: Out | None) -> None:
    require_contiguous(input=input, result=result)
    require_dtype(torch.int32, azp=azp)
    rows = _rows(result, input, scale, torch.int8)
    scales = front(scale, len(rows), 1)
    if azp is None:
        top = rows.abs().amax(-1, keepdim=True)
        scales.copy_(top / 127)
        _store(result, rows * torch.where(top > 0, 127 / top, 0))
    else:
        low, high = rows.aminmax(dim=-1, keepdim=True)
        scales.copy_((high - low) / 255)
        zeros = front(azp, len(rows), 1).copy_((-128 - low / scales).round())
        _store(result, (rows * (1 / scales)).round() + zeros)


@reference("_C")
def per_token_group_fp8_quant(
    input: Tensor,
    output_q: Out,
    output_s: Out,
    group_size: int,
    eps: float,
    fp8_min: float,
    fp8_max: float,
    scale_ue8m0: bool,
    dummy_is_scale_transposed: bool,
    dummy_is_tma_aligned: bool,
) -> None:
    require_contiguous(input=input, output_q=output_q)
    require(input.shape[-1] % group_size == 0, "group_size must divide the last dimension")
    require(output_s.dim() == 2, "output_s must have two dimensions")
    groups = _rows(output_q, input, output_s, *FP8_TYPES, torch.int8).view(-1, group_size)
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=eps) / fp8_max
    if scale_ue8m0:
        scales = scales.clamp(min=1e-10).log2().ceil().exp2()
    if output_s.stride(0) < output_s.stride(1):
        by_token = scales.view(-1, output_s.shape[1])
        output_s[: len(by_token)] = by_token
    else:
        front(output_s, *scales.shape).copy_(scales)
    # A plain cast, which truncates for int8.
    front(output_q, *groups.shape).copy_((groups * (1 / scales)).clamp(fp8_min, fp8_max))


@reference("_C")
def per_token_group_quant_int8(
    input: Tensor,
    output_q: Out,
    output_s: Out,
    group_size: int,
    eps: float,
    int8_min: float,
    int8_max: float,
) -> None:
    limits = group_size, eps, int8_min, int8_max
    per_token_group_fp8_quant(input, output_q, output_s, *limits, False, False, False)
