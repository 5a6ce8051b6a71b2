"""The memory of graphs. A graph knows only addresses, and so keeps no tensor alive.

What is allocated in a capture comes from the graph's pool, and later captures use it again once it
is free. Any other tensor that dies while a graph still has its address is poisoned.
"""

import weakref

import torch
from torch import Tensor, UntypedStorage

from .memory import is_on_device, put_on_device
from .pages import poison, zeros
from .state import Capture, Pool, device


def allocate(like: Tensor) -> Tensor:
    assert device.capture
    size, pool = like.untyped_storage().nbytes(), device.capture.pool
    if not size:
        return put_on_device(torch.empty_strided(like.shape, like.stride(), dtype=like.dtype))
    fitting = [block for block in pool.free if block.nbytes() >= size]
    if (block := min(fitting, key=UntypedStorage.nbytes, default=None)) is None:
        block = put_on_device(zeros(size, dtype=torch.uint8)).untyped_storage()
    else:
        pool.free.remove(block)
    tensor = _within(block, size, like)
    vars(tensor.untyped_storage())["lease"] = _Lease(pool, block)
    return tensor


class _Lease:
    def __init__(self, pool: Pool, block: UntypedStorage) -> None:
        self._pool, self._block = pool, block

    def __del__(self) -> None:
        self._pool.free.append(self._block)


def weak_view(tensor: Tensor) -> Tensor:
    """The same memory, which is freed all the same when `tensor` dies."""
    storage = tensor.untyped_storage()
    return _within(_block_of(storage), storage.nbytes(), tensor) if storage.nbytes() else tensor


def hold(tensor: Tensor) -> None:
    """Keep its memory mapped for as long as the graph that is being captured."""
    assert device.capture
    storage, held = tensor.untyped_storage(), device.capture.held
    if not is_on_device(tensor) or not storage.nbytes():
        held[id(storage)] = storage
    elif id(block := _block_of(storage)) not in held:
        held[id(block)] = block
        if vars(storage)["allocation"]:  # it is neither of a pool nor a weak view
            freed, note = device.capture.freed, (block, tensor.dtype)
            held[-id(block)] = weakref.ref(storage, lambda _: freed.append(note))


def poison_what_was_freed(capture: Capture) -> None:
    while capture.freed:
        poison(*capture.freed.pop())


def _block_of(storage: UntypedStorage) -> UntypedStorage:
    """The storage hands its memory over to a block, and becomes a view of that."""
    if "block" not in (marks := vars(storage)):
        block = marks["block"] = UntypedStorage(0)
        block._swap_data_ptr_(storage)
        storage._swap_data_ptr_(block[:])
    return marks["block"]


def _within(block: UntypedStorage, size: int, like: Tensor) -> Tensor:
    storage = block[:size]
    vars(storage).update(allocation=None, block=block)
    empty = torch.empty(0, dtype=like.dtype, device="cpu")
    view = empty.set_(storage, like.storage_offset(), like.shape, like.stride())
    return view.conj() if like.is_conj() else view
