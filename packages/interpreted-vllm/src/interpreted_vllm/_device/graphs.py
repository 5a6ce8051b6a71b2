"""Graphs, by record and replay: host values freeze, and results land in the same memory."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .state import device
from .streams import Stream

_WAITS_FOR_A_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Graph:
    def __init__(self, keep_graph: bool = False, **options: Any) -> None:
        self._steps: list[Callable[[], object]] | None = None
        self._pool: object = None

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        device.initialize()
        device.refuse_while_capturing()
        self._steps = device.capture = []
        self._pool = pool or pool_handle()

    def capture_end(self) -> None:
        device.capture = None

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        device.refuse_while_capturing()
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for step in self._steps:
                step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> object:
        return self._pool

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: object) -> None:
        pass


def pool_handle() -> tuple[int, int]:
    return 0, next(_POOLS)


_POOLS = iter(range(1, 2**31))


@contextmanager
def capture(graph: Graph, pool: object = None, stream: Any = None, **_: Any) -> Iterator[None]:
    with stream or Stream():
        graph.capture_begin(pool)
        try:
            yield
        finally:
            graph.capture_end()


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """Sees the device's operations while a graph is captured, or synchronising is forbidden."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _synchronizes(op, args, kwargs):
            device.synchronize()
        does_no_work = op.is_view or torch.Tag.inplace_view in op.tags or "empty" in op.__name__
        if device.capture is None or does_no_work:
            return op(*args, **kwargs)
        result = _result_without_work(op, args, kwargs)
        # The caller may yet change these tensors' shapes, or point them at other memory.
        frozen = tree_map_only(Tensor, Tensor.detach, (args, kwargs, tree_leaves(result)))
        device.capture.append(functools.partial(_replay, op, *frozen))
        return result


def _synchronizes(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    return not _WAITS_FOR_A_VALUE.isdisjoint(op.tags) and kwargs.get("output_size") is None


def _result_without_work(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    returns = op._schema.returns
    if all(result.alias_info for result in returns):
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        written = [given[each.name] for each in op._schema.arguments if each.is_write]
        return tuple(written) if len(returns) > 1 else written[0] if returns else None
    if op.namespace != "aten":  # only running a reference tells the shape of its result
        return op(*args, **kwargs)
    args, options = tree_map_only(Tensor, functools.partial(_like, "meta"), (args, kwargs))
    options |= {"device": torch.device("meta")} if "device" in options else {}
    options |= {"generator": None} if "generator" in options else {}
    return tree_map_only(Tensor, functools.partial(_like, "cpu"), op(*args, **options))


def _like(place: str, tensor: Tensor) -> Tensor:
    """Zeros, as in memory that a GPU's driver has just handed out."""
    shape, strides = tensor.shape, tensor.stride()
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=place).zero_()


def _replay(op: Any, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> None:
    for old, new in zip(outputs, tree_leaves(op(*args, **kwargs)), strict=True):
        if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)
