"""Matrix products. A GPU's libraries choose by the shape how to split the sum, which then rounds
differently for the same row in another batch."""

from typing import Any

import torch
from torch import Tensor

from .state import GPU, device

_aten = torch.ops.aten
OPERATIONS = {_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm}
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def may_split() -> bool:
    """ROCm's library does not obey torch's switch for split-K."""
    return GPU.accelerator == "rocm" or bool(
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction_split_k
    )


def multiply(a: Tensor, b: Tensor, rows: int | None = None) -> Tensor:
    """In float32 or wider, as a GPU adds up. `rows` are those of the whole batch."""
    if not may_split():
        # The processor's own library goes by the shape too, but here that is lost in rounding.
        return a.double() @ b.double()
    rows = a.shape[:-1].numel() if rows is None else rows
    a, b, cut = a.float(), b.float(), a.shape[-1] * (rows.bit_length() % 7 + 1) // 8
    return (a[..., :cut] @ b[..., :cut, :]).add_(a[..., cut:] @ b[..., cut:, :])


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    device.start_blas()
    total = multiply(input, weight.T)
    return (total if bias is None else total.add_(bias)).to(input.dtype)


def run(op: Any, *args: Any, **kwargs: Any) -> Any:
    """One of the OPERATIONS. What it would refuse is left to it."""
    *added, a, b = (each for each in args if isinstance(each, Tensor))
    axes = 3 if op.overloadpacket in (_aten.bmm, _aten.baddbmm) else 2
    fit = a.dim() == b.dim() == axes and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
    dtype = next((each for each in args if isinstance(each, torch.dtype)), a.dtype)
    others = [*added, *filter(torch.is_tensor, kwargs.values())]
    agree = a.dtype == b.dtype and all(each.dtype in (a.dtype, dtype) for each in others)
    if not (fit and agree and a.dtype in DTYPES):
        return op(*args, **kwargs)
    total = multiply(a, b)
    if added:
        total.mul_(kwargs.get("alpha", 1))
        if beta := kwargs.get("beta", 1):
            total.add_(added[0], alpha=beta)
    out = kwargs.get("out")
    return total.to(dtype) if out is None else out.resize_(total.shape).copy_(total)
