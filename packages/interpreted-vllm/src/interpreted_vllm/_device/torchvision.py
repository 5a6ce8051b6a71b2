"""PyPI's torchvision is built for CUDA. Beside a CPU build of torch, only its Python loads."""

import sys
from types import ModuleType


def tolerate_a_cuda_build(extension: ModuleType) -> None:
    """Models need its transforms, but its import would fail on the operations that it lacks."""
    if not extension._has_ops():
        name = "torchvision._meta_registrations"
        sys.modules[name] = ModuleType(name)
