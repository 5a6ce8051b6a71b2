"""Graphs, by record and replay: host values freeze, and results land in the same memory."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from . import pools
from .memory import is_on_device, is_pinned
from .state import Capture, Pool, device
from .streams import Stream

_numbers = itertools.count(1)
_pools: WeakValueDictionary[object, Pool] = WeakValueDictionary()
_results: dict[Hashable, Any] = {}


class Graph:
    def __init__(self, keep_graph: bool = False, **options: Any) -> None:
        self._capture: Capture | None = None
        self._pool: object = None

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        device.initialize()
        device.refuse_while_capturing()
        self._pool = pool or pool_handle()
        self._capture = device.capture = Capture(_pools.setdefault(self._pool, Pool()))

    def capture_end(self) -> None:
        device.capture = None

    def replay(self) -> None:
        if self._capture is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        device.refuse_after_a_fork()
        device.refuse_while_capturing()
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            pools.poison_what_was_freed(self._capture)
            for step in self._capture.steps:
                step()

    def reset(self) -> None:
        self._capture = None

    def pool(self) -> object:
        return self._pool

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: object) -> None:
        pass


def pool_handle() -> tuple[int, int]:
    return 0, next(_numbers)


@contextmanager
def capture(graph: Graph, pool: object = None, stream: Any = None, **_: Any) -> Iterator[None]:
    with stream or Stream():
        graph.capture_begin(pool)
        try:
            yield
        finally:
            graph.capture_end()


def record(op: Any, work: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Make the operation a step of the graph. Its results have their places, and no values yet."""
    assert device.capture
    if op.namespace == "c10d":
        call = functools.partial(op, *_each_tensor(_frozen, args), **kwargs)
        device.capture.steps.append(lambda: _wait_for(call()))
        return op(*args, **kwargs)  # every rank captures, and the caller wants something to wait on
    inputs = _tensors((args, kwargs))
    if op.namespace == "aten" and any(map(_would_be_copied_at_once, inputs)):
        device.refuse_while_capturing()
    result = _result_without_work(op, args, kwargs)
    addresses = {tensor.untyped_storage().data_ptr() for tensor in inputs} - {0}

    def placed(tensor: Tensor) -> Tensor:
        is_a_view = not tensor.is_meta and tensor.untyped_storage().data_ptr() in addresses
        return tensor if is_a_view else pools.allocate(tensor)

    result = _each_tensor(placed, result)
    outputs = _tensors(result)
    is_new = [tensor.untyped_storage().data_ptr() not in addresses for tensor in outputs]
    if op._schema.is_mutable or (any(is_new) and "empty" not in op.__name__):
        kept = [(n, _frozen(tensor)) for n, tensor in enumerate(outputs) if is_new[n]]
        call = functools.partial(
            work, *_each_tensor(_frozen, args), **_each_tensor(_frozen, kwargs)
        )
        device.capture.steps.append(functools.partial(_replay, call, kept) if kept else call)
    return result


def _wait_for(collective: Any) -> None:
    work = collective[-1] if isinstance(collective, tuple) else collective
    torch.distributed.Work.unbox(work).wait()


def _would_be_copied_at_once(tensor: Tensor) -> bool:
    return bool(tensor.dim()) and not is_on_device(tensor) and not is_pinned(tensor)


def _result_without_work(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    returns = op._schema.returns
    if all(result.alias_info for result in returns):
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in op._schema.arguments if each.is_write]
        if torch.Tag.out in op.tags and not all(out.numel() for out in _tensors(written)):
            # The operation would give an empty `out` its shape.
            for out, like in zip(
                _tensors(written), _tensors(_on_shapes(op, args, kwargs)), strict=True
            ):
                out.set_(out if out.numel() else pools.allocate(like))
        return tuple(written) if len(returns) > 1 else written[0] if returns else None
    if op.namespace != "aten":  # only a reference knows its result's shape; it sees the capture
        return op(*args, **kwargs)
    return _on_shapes(op, args, kwargs)


def _on_shapes(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # torch works most shapes out in Python, and every layer and every graph asks again.
    if (key := (op, torch.get_default_dtype(), _outline((args, kwargs)))) not in _results:
        args, options = _each_tensor(_without_values, (args, kwargs))
        options |= {"device": torch.device("meta")} if "device" in options else {}
        options |= {"generator": None} if "generator" in options else {}
        _results[key] = op(*args, **options)
    return _results[key]


def _outline(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, dict):
        return _outline(list(value.items()))
    return tuple(map(_outline, value)) if isinstance(value, (list, tuple)) else (type(value), value)


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _frozen(tensor: Tensor) -> Tensor:
    """The caller may yet change its shape, or point it at other memory."""
    if not is_on_device(tensor):
        return tensor.detach() if tensor.dim() or is_pinned(tensor) else tensor.clone()
    pools.hold(tensor)
    return pools.weak_view(tensor)


def _replay(call: Callable[[], Any], outputs: list[tuple[int, Tensor]]) -> None:
    result = call()
    results = (result,) if type(result) is Tensor else _tensors(result)
    for number, output in outputs:
        output.copy_(results[number])


def _each_tensor(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: _each_tensor(function, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_each_tensor(function, each) for each in value)
    return value


def _tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _each_tensor(found.append, value)
    return found
