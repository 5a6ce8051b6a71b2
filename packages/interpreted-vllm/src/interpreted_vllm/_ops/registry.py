"""The compiled operations of the emulated GPU's build of vLLM, and the references for some."""

import inspect
import types
import typing
from collections.abc import Callable
from importlib import resources
from typing import Annotated, Any, NoReturn, TypeVar

import torch
from torch import Tensor

from .. import _stand_ins
from .._device import calls
from .._device.memory import is_on_device
from .._device.mode import HANDLERS
from .._device.state import GPU
from .._errors import UnsupportedError, unsupported

# An argument that the operation writes to, one that it takes on the host as well, and both.
Out = Annotated[Tensor, "written"]
Host = Annotated[Tensor, "on the host"]
HostOut = Annotated[Tensor, "written", "on the host"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCHEMA_TYPES: dict[Any, str] = {
    Out: "Tensor!",
    HostOut: "Tensor!",
    Host: "Tensor",
    Tensor: "Tensor",
    torch.dtype: "ScalarType",
    **{type: type.__name__ for type in (int, float, bool, str)},
}
_references: dict[str, Callable[..., Any]] = {}
_libraries: dict[str, Any] = {}


class MissingOperation(UnsupportedError, AttributeError):
    """Also an AttributeError, since vLLM probes for operations with `hasattr`."""


def reference(namespace: str, name: str = "") -> Callable[[_Function], _Function]:
    """The function stands in for `torch.ops.NAMESPACE.NAME`, and its annotations give the schema.

    It sees the device's tensors as plain ones of the CPU.
    """

    def register(function: _Function) -> _Function:
        _references[f"{namespace}.{name or function.__name__}"] = function
        return function

    return register


def require(condition: object, message: str) -> None:
    """One of the real operation's own checks."""
    if not condition:
        raise RuntimeError(message)


def define_operations() -> None:
    builds = _builds_by_operation()
    for name in builds:
        namespace, _, own_name = name.partition(".")
        if namespace not in _libraries:
            _libraries[namespace] = torch.library.Library(namespace, "FRAGMENT")
        if GPU.accelerator in builds[name]:
            _define(name, own_name, _libraries[namespace])
    if strays := _references.keys() - builds.keys():
        raise AssertionError(f"add {', '.join(strays)} to compiled.txt")

    class Namespace(torch._ops._OpNamespace):  # type: ignore[misc]
        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                # One that only another vendor has is as absent as on the real GPU.
                if f"{self.name}.{name}" in builds or name.startswith("__"):
                    raise
                raise MissingOperation(*_missing(f"{self.name}.{name}").args) from None

    for namespace in _libraries:
        getattr(torch.ops, namespace).__class__ = Namespace


def _define(name: str, own_name: str, library: Any) -> None:
    function = _references.get(name)
    schema = _schema(function) if function else "() -> ()"
    library.define(own_name + schema)
    if function:
        # Not for every key where it can be helped, or fake tensors would reach the reference.
        key = "CPU" if "Tensor" in schema else "CompositeExplicitAutograd"
        # The real `impl`: a reference runs with the mode off.
        inspect.unwrap(type(library).impl)(library, own_name, function, key)
    packet_name, _, overload = own_name.partition(".")
    packet = getattr(getattr(torch.ops, library.ns), packet_name)
    torch._ops._refresh_packet(packet)
    handler = _handler(name, function)
    HANDLERS[packet] = HANDLERS[getattr(packet, overload or "default")] = handler


def _handler(name: str, function: Callable[..., Any] | None) -> Callable[..., Any]:
    def refuse(*_: Any) -> NoReturn:
        raise _missing(name)

    if function is None:
        return refuse
    parameters = inspect.signature(function).parameters
    on_the_host = {key for key, each in parameters.items() if each.annotation in (Host, HostOut)}

    def handle(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for key, value in (*zip(parameters, args, strict=False), *kwargs.items()):
            is_of_cpu = isinstance(value, Tensor) and value.is_cpu
            if is_of_cpu and not is_on_device(value) and key not in on_the_host:
                raise RuntimeError(f"{name}: {key} must be on the GPU, but is on {value.device}")
        _stand_ins.note(name)
        return calls.on_device(operation, args, kwargs)

    return handle


def _missing(name: str) -> UnsupportedError:
    return unsupported(f"vLLM's compiled operation {name}")


def _schema(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    parameters = (
        f"{_schema_type(parameter.annotation)} {name}"
        + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")
        for name, parameter in signature.parameters.items()
    )
    return f"({', '.join(parameters)}) -> {_schema_type(signature.return_annotation)}"


def _schema_type(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or origin is tuple:
        return f"({', '.join(map(_schema_type, parts))})"
    if origin in (typing.Union, types.UnionType):
        return f"{_schema_type(parts[0])}?"
    return f"{_schema_type(parts[0])}[]" if origin is list else _SCHEMA_TYPES[annotation]


def _builds_by_operation() -> dict[str, list[str]]:
    builds: dict[str, list[str]] = {}
    for line in resources.files(__package__).joinpath("compiled.txt").read_text().splitlines():
        if line.startswith("["):
            namespace, *accelerators = line.strip("[]").split()
        elif not line.startswith("#"):
            for name in line.split():
                builds.setdefault(f"{namespace}.{name}", []).extend(accelerators)
    return builds
