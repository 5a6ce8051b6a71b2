"""vLLM's C++ and CUDA operations, none of which is loaded."""

import functools
from typing import Any, NoReturn

import torch

from .._errors import UnsupportedError, unsupported

_NAMESPACES = ("_C", "_C_cache_ops", "_C_cuda_utils", "_C_custom_ar", "_moe_C")
# Layers look these up when they are built, although they then run their torch versions.
_LOOKED_UP = ("gelu_new", "gelu_fast", "gelu_quick")


class MissingOperation(UnsupportedError, AttributeError):
    """Also an AttributeError, since vLLM probes for operations with `hasattr`."""


class _Namespace(type(torch.ops._C)):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            _refuse(f"{self.name}.{name}")


def _refuse(operation: str, *arguments: Any) -> NoReturn:
    raise MissingOperation(str(unsupported(f"vLLM's compiled operation {operation}"))) from None


@functools.cache
def install() -> None:
    for name in _NAMESPACES:
        getattr(torch.ops, name).__class__ = _Namespace
    for name in _LOOKED_UP:
        setattr(torch.ops._C, name, functools.partial(_refuse, f"_C.{name}"))
    # The CPU worker binds its memory to a NUMA node with this.
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
