"""Run one call of torch where its tensors lie, and mark what it makes there."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from . import products
from .memory import has_memory, is_on_device, is_pinned, marks, pin, put_on_device, require_room
from .operations import Watch, are_watched
from .pages import poison, zeros
from .state import CPU, device

Function = Callable[..., Any]
Options = dict[str, Any]

# These take tensors of the host and the device together. The first says where the result is.
_MAY_MIX = {
    *("__getitem__", "__setitem__", "index_put_", "index_put", "_foreach_copy_", "tensor_split"),
    *("view_as", "expand_as", "reshape_as", "resize_as_", "is_set_to", "is_same_size", "set_"),
    *("result_type", "__deepcopy__", "view", "reshape", "narrow", "expand", "fill_", "new_tensor"),
}
_to = torch._C.TensorBase.to  # a program may have wrapped that of Tensor
_MANY_ELEMENTS = 2**26
_PLAIN = {int, float, bool, str, slice, type(None), torch.dtype}


def on_device(function: Function, args: Any, kwargs: Options) -> Any:
    if device.is_in_bad_fork:
        device.refuse_after_a_fork()
    if are_watched():
        with Watch():
            result = function(*args, **kwargs)
    else:
        result = function(*args, **kwargs)
    if isinstance(result, Tensor):
        return put_on_device(result)
    if isinstance(result, (tuple, list)):
        for each in tensors_among(result):
            put_on_device(each)
    return result


def ordinary(function: Function, args: Any, kwargs: Options) -> Any:
    if kwargs and (kwargs.get("device") is not None or kwargs.get("pin_memory")):
        return _placed(function, args, kwargs)
    here = elsewhere = False
    for tensor in tensors_among((*args, *kwargs.values()) if kwargs else args):
        if "allocation" in marks(tensor):
            here = True
        else:
            elsewhere = True
    if not here:
        return function(*args, **kwargs)
    return (_mixed if elsewhere else on_device)(function, args, kwargs)


def _mixed(function: Function, args: Any, kwargs: Options) -> Any:
    name, tensors = function.__name__, tensors_among((*args, *kwargs.values()))
    others = [tensor for tensor in tensors if not is_on_device(tensor)]
    first_is_here = is_on_device(tensors[0])
    if name in _MAY_MIX:
        indices = tensors_among(args[1:2] if name.endswith("item__") else ())
        if not first_is_here and any(index.dim() and is_on_device(index) for index in indices):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        if not first_is_here:
            device.synchronize()
            return function(*args, **kwargs)
    else:
        # A scalar may stay on the host, unless it is written to.
        is_written = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if any(tensor.dim() and tensor.is_cpu for tensor in others) or is_written > first_is_here:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device.home} and cpu! (in {name})"
            )
    result = on_device(function, args, kwargs)
    for tensor in others:  # it may have been handed back
        marks(tensor).pop("allocation", None)
    return result


def factory(function: Function, args: Any, kwargs: Options) -> Any:
    """Tensors among its arguments are only numbers to it."""
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    if default is not None and kwargs.get("device") is None:
        kwargs = {**kwargs, "device": default.device}
    if kwargs.get("out") is not None:
        return ordinary(function, args, kwargs)
    return _placed(function, args, kwargs)


def _placed(function: Function, args: Any, kwargs: Options) -> Any:
    """A call that says where its result is to be."""
    pinned, target = kwargs.get("pin_memory"), kwargs.get("device")
    if pinned:
        kwargs = {**kwargs, "pin_memory": False}
    if target is None or not device.is_meant_by(target):
        result = function(*args, **kwargs)
        return pin(result) if pinned else result
    if pinned:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    # Before the host has to find the memory.
    shape = next((each for each in args if isinstance(each, (tuple, list))), args)
    if all(type(length) is int for length in shape) and math.prod(shape) > _MANY_ELEMENTS:
        require_room(function(*args, **{**kwargs, "device": "meta"}).untyped_storage().nbytes())
    is_lazy = function is torch.zeros and device.capture is None
    return on_device(zeros if is_lazy else function, args, {**kwargs, "device": CPU})


def uninitialized(function: Function, args: Any, kwargs: Options) -> Any:
    is_like_another = bool(args) and isinstance(args[0], Tensor) and function is not torch.empty
    result = (ordinary if is_like_another else factory)(function, args, kwargs)
    if is_on_device(result) and has_memory(result) and kwargs.get("out") is None:
        poison(result.untyped_storage(), result.dtype, may_move=device.capture is None)
    return result


def from_data(function: Function, args: Any, kwargs: Options) -> Tensor:
    """`torch.tensor` and its like make their data a tensor, and then move that."""
    [data] = args[:1] or [kwargs.get("data", kwargs.get("obj"))]
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    target = kwargs["device"] if kwargs.get("device") is not None else default and default.device
    is_from_device = isinstance(data, Tensor) and is_on_device(data)
    if not (is_from_device if target is None else device.is_meant_by(target)):
        result = _placed(function, args, {**kwargs, "device": target})
        return _copy(result, False, False) if is_on_device(result) else result
    if is_from_device:
        return on_device(function, args, {**kwargs, "device": CPU})
    result = function(*args, **{**kwargs, "device": CPU, **_unpinned(kwargs)})
    if function is not torch.tensor:  # the others may share their argument's memory
        return _copy(result, True, False)
    device.synchronize()
    return put_on_device(result)


def _unpinned(kwargs: Options) -> Options:
    return {"pin_memory": False} if "pin_memory" in kwargs else {}


def to(function: Function, args: Any, kwargs: Options) -> Tensor:
    tensor, *rest = args
    is_here = is_on_device(tensor)
    if rest and isinstance(rest[0], Tensor):
        rest[:1] = [device.home if is_on_device(rest[0]) else rest[0].device, rest[0].dtype]
    has_device_first = bool(rest) and not isinstance(rest[0], torch.dtype)
    target = rest[0] if has_device_first else kwargs.get("device")
    goes_here = is_here if target is None else device.is_meant_by(target)
    if goes_here and has_device_first:
        rest[0] = CPU
    elif goes_here and target is not None:
        kwargs = {**kwargs, "device": CPU}
    if goes_here == is_here:
        args = (tensor, *rest)
        return on_device(_to, args, kwargs) if is_here else _to(*args, **kwargs)
    non_blocking = kwargs.get("non_blocking") or any(each is True for each in rest[:3])
    return _copy(
        tensor, goes_here, non_blocking, lambda: _to(tensor, *rest, **kwargs | {"copy": True})
    )


def _copy(tensor: Tensor, goes_here: bool, non_blocking: bool, make: Function | None = None) -> Any:
    """From the host to the device, or back."""
    if not non_blocking:
        device.synchronize()
    result = on_device(make or tensor.clone, (), {})
    if not goes_here:
        marks(result).pop("allocation", None)
    return pin(result) if non_blocking and not goes_here else result


def copy_(function: Function, args: Any, kwargs: Options) -> Any:
    target, source = args[0], args[1] if len(args) > 1 else kwargs.get("other", kwargs.get("src"))
    if not (device.capture or device.sync_debug_mode or device.is_in_bad_fork):
        return function(*args, **kwargs)
    ends = [is_on_device(end) for end in tensors_among((target, source))]
    if not any(ends):
        return function(*args, **kwargs)
    device.refuse_after_a_fork()
    if not all(ends):
        if not (kwargs.get("non_blocking") or args[2:] == (True,)):
            device.synchronize()
        if not is_pinned(source if ends[0] else target):
            device.refuse_while_capturing()
    with Watch():
        return function(*args, **kwargs)


def product(function: Function, args: Any, kwargs: Options) -> Any:
    if are_watched() or not any(map(is_on_device, tensors_among((*args, *kwargs.values())))):
        return ordinary(function, args, kwargs)
    if function is torch.nn.functional.linear and not kwargs and _suit_a_linear_layer(*args):
        return ordinary(products.linear, args, kwargs)  # the same, but quicker

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        with Watch():
            return function(*args, **kwargs)

    return ordinary(watched, args, kwargs)


def _suit_a_linear_layer(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    agree = input.dtype == weight.dtype and (bias is None or bias.dtype == input.dtype)
    fit = input.dim() == weight.dim() == 2 and input.shape[1] == weight.shape[1]
    return agree and fit and input.dtype in products.DTYPES


def top_k(function: Function, args: Any, kwargs: Options) -> Any:
    """Of equal values a GPU keeps the first, and the CPU any."""

    def stable(
        input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Any:
        ordered = input.topk(min(k + 1, input.size(dim)), dim, largest)
        # Sorting a vocabulary is slow, so it waits for a tie, unless looking would synchronise.
        is_watched = device.capture is not None or device.sync_debug_mode
        if is_watched or (ordered.values == ordered.values.roll(1, dim)).any():
            ordered = input.sort(stable=True, dim=dim, descending=largest)
        return torch.return_types.topk([x.narrow(dim, 0, k).contiguous() for x in ordered])

    is_plain = args and is_on_device(args[0]) and args[0].dim() and "out" not in kwargs
    return on_device(stable, args, kwargs) if is_plain else ordinary(function, args, kwargs)


def one_hot(function: Function, args: Any, kwargs: Options) -> Any:
    """The CPU's reads its values to check them, which would be a wait for the device."""

    def unchecked(input: Tensor, num_classes: int = -1) -> Any:
        if num_classes < 0 or not is_on_device(input):
            return function(input, num_classes)
        return input.new_zeros(*input.shape, num_classes).scatter_(-1, input.unsqueeze(-1), 1)

    return ordinary(unchecked, args, kwargs)


def tensors_among(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and (
            len(value) <= 16 or type(value[0]) not in _PLAIN
        ):
            found += [each for each in value if isinstance(each, Tensor)]
    return found
