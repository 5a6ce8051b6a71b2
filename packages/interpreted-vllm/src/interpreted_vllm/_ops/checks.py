"""What many operations demand of their tensors, by a check or by how they address them."""

from collections.abc import Container

import torch
from torch import Tensor

from .._device.state import GPU
from .registry import require

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, *HALVES)
INDICES = (torch.int32, torch.int64)


def require_dtype(allowed: torch.dtype | tuple[torch.dtype, ...], **named: Tensor | None) -> None:
    dtypes = allowed if isinstance(allowed, tuple) else (allowed,)
    for name, tensor in named.items():
        if tensor is not None and tensor.dtype not in dtypes:
            raise RuntimeError(f"{name} must be {' or '.join(map(str, dtypes))}: {tensor.dtype}")


def require_shape(shape: tuple[int, ...], **named: Tensor | None) -> None:
    for name, tensor in named.items():
        if tensor is not None and tensor.shape != shape:
            raise RuntimeError(f"{name} must have shape {tuple(shape)}: {tuple(tensor.shape)}")


def require_among(allowed: Container[object], **named: object) -> None:
    for name, value in named.items():
        if value not in allowed:
            raise RuntimeError(f"Unsupported {name.replace('_', ' ')} {value!r}: not in {allowed}")


def require_contiguous(**named: Tensor | None) -> None:
    for name, tensor in named.items():
        if tensor is not None and not tensor.is_contiguous():
            raise RuntimeError(f"{name} must be contiguous, but has strides {tensor.stride()}")


def require_dense(dimensions: int, **named: Tensor | None) -> None:
    """The last dimensions are contiguous. The kernel knows the strides of the others."""
    for name, tensor in named.items():
        if tensor is not None and not tensor.is_contiguous():
            inner = tensor[(0,) * max(tensor.dim() - dimensions, 0)]
            require(inner.is_contiguous(), f"{name} must be contiguous in its last {dimensions}-D")


def require_aligned(size: int, **named: Tensor | None) -> None:
    """Each row starts at a multiple of so many bytes, or NVIDIA's vector loads fault."""
    for name, tensor in named.items() if GPU.accelerator == "cuda" else ():
        if tensor is not None and tensor.numel():
            steps = [step for step, n in zip(tensor.stride(), tensor.shape[:-1]) if n > 1]  # noqa: B905
            if any(n * tensor.itemsize % size for n in (tensor.storage_offset(), *steps)):
                raise RuntimeError(f"misaligned address: rows of {name} need {size}-byte alignment")


def front(out: Tensor, *shape: int) -> Tensor:
    """What a kernel writes when it takes `out` for a bare pointer to so many elements."""
    require_contiguous(output=out)
    if out.shape == shape:
        return out
    size = torch.Size(shape).numel()
    require(out.numel() >= size, f"an output of shape {tuple(out.shape)} cannot hold {shape}")
    return out.view(-1)[:size].view(shape)


def rows_of(tensor: Tensor, name: str = "input") -> Tensor:
    """As [tokens, hidden], for a kernel that knows one stride between rows."""
    require_dense(1, **{name: tensor})
    try:
        return tensor.view(tensor.shape[:-1].numel(), tensor.shape[-1])
    except RuntimeError:
        raise RuntimeError(f"the rows of {name} must be evenly spaced") from None
