"""The device draws from a generator of its own, and refuses the host's."""

from typing import Any, Self

import torch
from torch import Tensor

from .calls import Function, Options, factory, ordinary
from .memory import is_on_device
from .state import CPU, DEVICE, device

FACTORIES = (torch.rand, torch.randn, torch.randint, torch.randperm)
OTHERS = (
    *(torch.rand_like, torch.randn_like, torch.randint_like, torch.multinomial, torch.bernoulli),
    *(Tensor.uniform_, Tensor.normal_, Tensor.exponential_, Tensor.random_, Tensor.bernoulli_),
    Tensor.multinomial,
)
_Generator = torch.Generator


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Generator)


class Generator(_Generator, metaclass=_AnyGenerator):  # type: ignore[misc,valid-type]
    def __new__(cls, device: Any = "cpu") -> Self:
        return super().__new__(cls)  # type: ignore[no-any-return]

    def __init__(self, device: Any = "cpu") -> None:
        self._is_on_device = _names_the_device(device)

    @property
    def device(self) -> torch.device:
        return DEVICE if self._is_on_device else CPU


def _names_the_device(name: Any) -> bool:
    return name is not None and device.is_meant_by(name)


def draw(function: Function, args: Any, kwargs: Options) -> Any:
    is_factory, target = function in FACTORIES, kwargs.get("device")
    if target is not None:
        is_here = device.is_meant_by(target)
    elif is_factory:
        default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        is_here = _names_the_device(default and default.device)
    else:
        is_here = bool(args) and is_on_device(args[0])
    if (generator := kwargs.get("generator")) is None:
        kwargs = {**kwargs, "generator": device.generator} if is_here else kwargs
    elif generator is not device.generator and (generator.device == DEVICE) != is_here:
        wanted, found = (DEVICE.type, "cpu")[:: 1 if is_here else -1]
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    return (factory if is_factory else ordinary)(function, args, kwargs)
