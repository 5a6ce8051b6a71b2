"""The torch function mode, which hands each call of torch to what answers it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from . import calls, randomness
from .calls import Function, Options
from .memory import device_of, expose, has_memory, is_on_device, is_pinned, pin
from .state import DEVICE, device

Handler = Callable[[Function, Any, Options], Any]
_Base = torch._C.TensorBase


def _numpy(tensor: Tensor, force: bool = False) -> Any:
    if is_on_device(tensor) and not force:
        raise TypeError(
            f"can't convert {device.home} device type tensor to numpy. Use Tensor.cpu() to copy "
            "the tensor to host memory first."
        )
    return (tensor.clone() if is_on_device(tensor) else tensor).numpy(force=force)


def _tolist(tensor: Tensor) -> Any:
    if is_on_device(tensor):
        device.synchronize()
    return tensor.tolist()


def _pin_memory(tensor: Tensor, device: object = None) -> Tensor:
    if is_on_device(tensor):
        raise RuntimeError("cannot pin a tensor of the GPU: only dense CPU tensors can be pinned")
    return tensor if is_pinned(tensor) else pin(tensor.clone())


def _repr(tensor: Tensor, **options: Any) -> str:
    text = str(Tensor.__repr__(tensor, **options))
    return f"{text[:-1]}, device='{device.home}')" if is_on_device(tensor) else text


def _moving_to(type: str) -> Function:
    def move(tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        target = torch.device(type, device) if isinstance(device, int) else device or type
        return calls.to(Tensor.to, (tensor, target), {"non_blocking": non_blocking, **options})

    return move


def _exposing(function: Function) -> Function:
    def answer(tensor: Tensor) -> Any:
        found = function(tensor)
        if has_memory(tensor):
            expose(tensor.untyped_storage())
        return found

    return answer


def _device(*args: Any, **kwargs: Any) -> torch.device:
    is_index = len(args) == 1 and isinstance(args[0], int)
    return torch.device(DEVICE.type, *args) if is_index else torch.device(*args, **kwargs)


# These are called as they are, with the arguments of the function that they answer for.
_ANSWERS: dict[Any, Function] = {
    _Base.device.__get__: device_of,
    _Base.is_cpu.__get__: lambda tensor: tensor.is_cpu and not is_on_device(tensor),
    getattr(_Base, f"is_{DEVICE.type}").__get__: is_on_device,
    _Base.get_device: lambda tensor: device.home.index if is_on_device(tensor) else -1,
    _Base.numpy: _numpy,
    _Base.tolist: _tolist,
    Tensor.__array__: lambda t, dtype=None, **_: _numpy(t).astype(
        dtype or _numpy(t).dtype, copy=False
    ),
    Tensor.__repr__: _repr,
    _Base.is_pinned: lambda tensor, device=None: is_pinned(tensor),
    _Base.pin_memory: _pin_memory,
    _Base.record_stream: lambda tensor, stream: None,
    _Base.type_as: lambda tensor, other: calls.to(Tensor.to, (tensor, other), {}),
    **{getattr(_Base, type): _moving_to(type) for type in ("cpu", "cuda", "xpu")},
    torch.device: _device,
    **{each: _exposing(each) for each in (_Base.data_ptr, _Base.untyped_storage)},
    _Base.const_data_ptr: _exposing(_Base.const_data_ptr),
    # What makes no new storage needs no look at the marks.
    **{
        function: function
        for function in (
            *(_Base.shape.__get__, _Base.dtype.__get__, _Base.ndim.__get__, _Base.data.__set__),
            *(_Base.data.__get__, _Base.T.__get__, _Base.size, _Base.stride, _Base.dim),
            *(_Base.numel, _Base.is_contiguous, _Base.element_size),
            *(_Base.storage_offset, Tensor.__len__, Tensor.__hash__),
            *(_Base.view, _Base.view_as, _Base.unsqueeze, _Base.squeeze, _Base.transpose, _Base.t),
            *(_Base.permute, _Base.expand, _Base.narrow, _Base.unbind, _Base.chunk, _Base.detach),
            *(Tensor.split, _Base.as_strided, torch._C._nn._parse_to),
            torch._has_compatible_shallow_copy_type,
        )
    },
}


def _getitem(function: Function, args: Any, kwargs: Options) -> Any:
    is_view = type(args[1]) in (slice, int)
    return function(*args) if is_view else calls.ordinary(function, args, kwargs)


def _in_python(function: Function, args: Any, kwargs: Options) -> Any:
    """An operation whose own calls come back to the mode."""
    return function(*args, **kwargs)


def _for_the_method_behind(function: Function) -> Handler | None:
    """Where a program has wrapped a method of Tensor, torch reports the wrapper, which has run."""
    if str(getattr(function, "__module__", "torch.")).startswith("torch."):
        return None
    for name, value in vars(Tensor).items():
        if value is function and (method := getattr(_Base, name, None)):
            return lambda _, args, kwargs: Mode().__torch_function__(method, (), args, kwargs)
    return None


class _Handlers(dict[Any, Handler]):
    def __missing__(self, function: Any) -> Handler:
        if not isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self[function] = _for_the_method_behind(function) or calls.ordinary
            return self[function]
        name = getattr(function, "overloadpacket", function)._qualified_op_name
        self[function] = _in_python if name in OPERATIONS_IN_PYTHON else calls.ordinary
        return self[function]


_EMPTY = (
    *(torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted),
    *(_Base.new_empty, _Base.new_empty_strided),
)
_PRODUCTS = (
    *(torch.nn.functional.linear, torch.einsum, _Base.__matmul__),
    *(getattr(owner, name) for owner in (torch, _Base) for name in ("mm", "bmm", "matmul")),
    *(getattr(owner, name) for owner in (torch, _Base) for name in ("addmm", "baddbmm")),
)
OPERATIONS_IN_PYTHON: set[str] = set()
HANDLERS = _Handlers(
    {
        **dict.fromkeys(_device_constructors(), calls.factory),
        **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray), calls.from_data),
        **dict.fromkeys((*randomness.FACTORIES, *randomness.OTHERS), randomness.draw),
        **dict.fromkeys(_EMPTY, calls.uninitialized),
        **dict.fromkeys(_PRODUCTS, calls.product),
        **dict.fromkeys((torch.topk, _Base.topk), calls.top_k),
        torch.nn.functional.one_hot: calls.one_hot,
        _Base.to: calls.to,
        _Base.copy_: calls.copy_,
        _Base.__getitem__: _getitem,
    }
)


class Mode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if answer := _ANSWERS.get(function):
            return answer(*args, **kwargs) if kwargs else answer(*args)
        return HANDLERS[function](function, args, kwargs or {})


def with_mode(function: Function) -> Function:
    """The mode is off in a new thread, and inside a call that it is handling."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        depth = torch._C._len_torch_function_stack()
        if any(type(torch._C._get_function_stack_at(n)) is Mode for n in range(depth)):
            return function(*args, **kwargs)
        with Mode():
            return function(*args, **kwargs)

    return wrapper
