"""Where a tensor lies. The mark is on its storage, so views and parameters share it.

All this is called with the mode off, and so sees the tensors as the CPU's.
"""

import math
import mmap
from typing import Any

import torch
from torch import Tensor

from .state import DEVICE, GPU, device

_storage = torch._C.TensorBase.untyped_storage
_LARGE = 2**24


class _Allocation:
    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size
        device.allocated += size
        if device.allocated > device.peak:
            if device.allocated > device.capacity:
                self.__del__()
                raise torch.OutOfMemoryError(
                    f"{GPU.device_type.upper()} out of memory. Tried to allocate "
                    f"{size / 2**20:.2f} MiB. The emulated GPU has {device.capacity / 2**30:g} "
                    "GiB, which `interpreted-vllm run --memory GIB` changes"
                )
            device.peak = device.allocated

    def __del__(self, device: Any = device) -> None:  # globals may be gone at exit
        device.allocated -= self.size
        self.size = 0


def marks(tensor: Tensor) -> dict[str, Any]:
    try:
        return _storage(tensor).__dict__  # type: ignore[no-any-return]
    except (RuntimeError, NotImplementedError):  # a sparse tensor has no storage
        return tensor.__dict__  # type: ignore[no-any-return]


def is_on_device(tensor: Tensor) -> bool:
    return "allocation" in marks(tensor)


def is_pinned(tensor: Tensor) -> bool:
    return "pinned" in marks(tensor)


def device_of(tensor: Tensor) -> torch.device:
    return DEVICE if "allocation" in marks(tensor) else tensor.device


def put_on_device(tensor: Tensor) -> Tensor:
    if "allocation" not in (found := marks(tensor)) and tensor.is_cpu:
        size = _storage(tensor).nbytes() if tensor.layout is torch.strided else 0
        found["allocation"] = _Allocation(size)
    return tensor


def pin(tensor: Tensor) -> Tensor:
    marks(tensor)["pinned"] = True
    return tensor


def device_view(host: Tensor) -> Tensor:
    """The same bytes as the device sees them, through a storage of their own."""
    size = _storage(host).nbytes()
    whole = torch.empty(0, dtype=torch.uint8).set_(_storage(host), 0, (size,))
    second = _storage(torch.from_numpy(whole.numpy()))
    view = torch.empty(0, dtype=host.dtype)
    marks(view.set_(second, host.storage_offset(), host.shape, host.stride()))["allocation"] = None
    return view


def zeros(*shape: Any, **options: Any) -> Tensor:
    """A KV cache fills the device. Its pages take none of the host's memory until they are used."""
    if "out" in options or options.get("requires_grad"):
        return torch.zeros(*shape, **options)
    like = torch.empty(*shape, **options | {"device": "meta"})
    if like.nbytes < _LARGE:
        return torch.zeros(*shape, **options)
    no_reserve = 0x4000
    pages = mmap.mmap(-1, like.nbytes, mmap.MAP_PRIVATE | no_reserve)
    return torch.frombuffer(pages, dtype=like.dtype, count=math.prod(like.shape)).view(like.shape)
