"""The device's work, one of torch's operations at a time.

That is slow, so it is done only for products, in a capture, while synchronising is forbidden, and
once a program has put kernels of its own in place of torch's.
"""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from . import graphs, products
from .memory import is_on_device, put_on_device
from .state import device

# By library, then by the operation's name.
OVERRIDES: WeakKeyDictionary[Any, dict[str, Callable[..., Any]]] = WeakKeyDictionary()
_WAITS_FOR_A_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def are_watched() -> bool:
    return bool(device.capture or device.sync_debug_mode or OVERRIDES)


class Watch(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it is off, and skipping it would import it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for kernels in OVERRIDES.values():
            if kernel := kernels.get(op.name()):
                # Those that a composite has made on the way are not marked yet.
                return kernel(
                    *(put_on_device(x) if torch.is_tensor(x) else x for x in args), **kwargs
                )
        if _is_composite(op):  # `reshape` and `to` call themselves views, and yet may copy
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if op is torch.ops.aten._local_scalar_dense.default and _is_of_the_host(args[0]):
            return op(*args)
        if _synchronizes(op, args, kwargs):
            device.synchronize()
        work = op
        if op.overloadpacket in products.OPERATIONS:
            device.start_blas()
            work = functools.partial(products.run, op)
        if device.capture is None or op.is_view or torch.Tag.inplace_view in op.tags:
            return work(*args, **kwargs)
        return graphs.record(op, work, args, kwargs)


@functools.cache
def _is_composite(op: Any) -> bool:
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return op.namespace == "aten" and has(_COMPOSITE) and not has(torch._C.DispatchKey.CPU)


def _is_of_the_host(tensor: Tensor) -> bool:
    """Only a capture marks all that is made on the way."""
    return device.capture is not None and not is_on_device(tensor)


def _synchronizes(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    return not _WAITS_FOR_A_VALUE.isdisjoint(op.tags) and kwargs.get("output_size") is None
