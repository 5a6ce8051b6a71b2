"""Where a tensor lies. The mark is on its storage, so views and parameters share it.

All this is called with the mode off, and so sees the tensors as the CPU's.
"""

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage

from .state import CPU, GPU, device

_storage = torch._C.TensorBase.untyped_storage
_exposed: WeakValueDictionary[int, UntypedStorage] = WeakValueDictionary()


class _Allocation:
    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = 0
        if device.allocated + size > device.peak:
            require_room(size)
            device.peak = device.allocated + size
        device.allocated += size
        self.size = size

    def __del__(self, device: Any = device) -> None:  # globals may be gone at exit
        device.allocated -= self.size


def require_room(size: int) -> None:
    if device.allocated + size > device.capacity:
        raise torch.OutOfMemoryError(
            f"{GPU.device_type.upper()} out of memory. Tried to allocate {size / 2**20:.2f} MiB. "
            f"The emulated GPU has {device.capacity / 2**30:g} GiB, which "
            "`interpreted-vllm run --memory GIB` changes"
        )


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
    return device.home if "allocation" in marks(tensor) else tensor.device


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


def has_memory(tensor: Tensor) -> bool:
    """Those that a tracer makes have only a shape."""
    is_dense = tensor.layout is torch.strided and not torch._is_functional_tensor(tensor)
    return is_dense and _storage(tensor).device == CPU


def is_reachable(storage: UntypedStorage) -> bool:
    """By a kernel."""
    return "allocation" in (found := storage.__dict__) or "pinned" in found


def span_of(storage: UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


def expose(storage: UntypedStorage) -> None:
    """The program has seen its address, and may hand that to a kernel as a number."""
    if "exposed" not in storage.__dict__:
        _exposed[id(storage)] = storage
        storage.exposed = True


def exposed_at(address: int, *, on_the_host_too: bool) -> tuple[int, int] | None:
    for reference in _exposed.valuerefs():
        if (storage := reference()) is not None and (on_the_host_too or is_reachable(storage)):
            start, size = span_of(storage)
            if 0 <= address - start < size:
                return start, size
    return None
