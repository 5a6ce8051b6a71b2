"""Operations written in Python. The dispatcher sees CPU tensors, so the choice is made here."""

import functools
from typing import Any

import torch

from .calls import Function, tensors_among
from .memory import is_on_device
from .mode import OPERATIONS_IN_PYTHON, with_mode
from .operations import OVERRIDES
from .state import DEVICE

_DEVICE_KEY = DEVICE.type.upper()
_FOR_ANY_DEVICE = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def install() -> None:
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_torchs = library.ns in ("aten", "prims", "_") or fn is torch.library.fallthrough_kernel
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        is_foreign = not str(getattr(fn, "__module__", "")).startswith("torch.")
        if library.ns == "aten" and key == _DEVICE_KEY and is_foreign:
            OVERRIDES.setdefault(library, {})[f"aten::{name}"] = with_mode(fn)
        elif not is_torchs and key in (_DEVICE_KEY, "CPU", *_FOR_ANY_DEVICE):
            OPERATIONS_IN_PYTHON.add(f"{library.ns}::{name.partition('.')[0]}")
            fn = with_mode(fn)
            if key not in _FOR_ANY_DEVICE:
                kernels = vars(library).setdefault("_kernels_by_device", {}).setdefault(name, {})
                is_entered, kernels[key] = bool(kernels), fn
                if is_entered:
                    return
                fn, dispatch_key = functools.partial(_choose, name, kernels), "CPU"
                options["allow_override"] = True
        register(library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl


def _choose(name: str, kernels: dict[str, Function], /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        is_here = any(map(is_on_device, tensors_among((*args, *kwargs.values()))))
    if (key := _DEVICE_KEY if is_here else "CPU") not in kernels:
        raise NotImplementedError(f"Could not run '{name}' with arguments from the '{key}' backend")
    return kernels[key](*args, **kwargs)
