"""vLLM's C++ and CUDA operations, none of which is loaded."""

import functools
from typing import Any

import torch

from .._errors import UnsupportedError, unsupported

_NAMESPACES = ("_C", "_C_cache_ops", "_C_cuda_utils", "_C_custom_ar", "_moe_C")


class MissingOperation(UnsupportedError, AttributeError):
    """Also an AttributeError, since vLLM probes for operations with `hasattr`."""


class _Namespace(type(torch.ops._C)):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            error = unsupported(f"vLLM's compiled operation {self.name}.{name}")
            raise MissingOperation(str(error)) from None


@functools.cache
def install() -> None:
    for name in _NAMESPACES:
        getattr(torch.ops, name).__class__ = _Namespace
    # The CPU worker binds its memory to a NUMA node with this.
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
