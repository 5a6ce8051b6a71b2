"""The device draws from a generator of its own, and refuses the host's."""

import struct
from typing import Any, Self

import torch
from torch import Tensor

from .calls import Function, Options, factory, ordinary
from .memory import is_on_device
from .state import DEVICE, device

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
    def __new__(cls, device: Any = "cpu") -> Any:
        return _DeviceGenerator() if _names_the_device(device) else _Generator(device)


class _DeviceGenerator(_Generator):  # type: ignore[misc,valid-type]
    """Its state is a seed and an offset, as on a GPU."""

    device = property(lambda _: device.home)

    def __init__(self, *args: Any) -> None:
        self.manual_seed(super().initial_seed())

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed), 0
        return super().manual_seed(seed)  # type: ignore[no-any-return]

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def get_state(self) -> Tensor:
        state = struct.pack("2Q", self._seed % 2**64, self._offset)
        return torch.frombuffer(bytearray(state), dtype=torch.uint8)

    def set_state(self, state: Tensor) -> None:
        self._seed, self._offset = struct.unpack("2Q", bytes(state.tolist()))

    def start_a_draw(self) -> None:
        # The host's generator takes only 32 bits.
        super().manual_seed(hash((self._seed % 2**64, self._offset)) % 2**32)
        self._offset += 4


DEFAULT_GENERATOR = _DeviceGenerator()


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
    generator = kwargs.get("generator")
    if generator is not None and isinstance(generator, _DeviceGenerator) != is_here:
        wanted, found = (DEVICE.type, "cpu")[:: 1 if is_here else -1]
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    if is_here:
        kwargs = {**kwargs, "generator": generator or DEFAULT_GENERATOR}
        kwargs["generator"].start_a_draw()
    return (factory if is_factory else ordinary)(function, args, kwargs)
