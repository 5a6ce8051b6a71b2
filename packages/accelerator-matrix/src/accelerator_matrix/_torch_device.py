"""Ask torch about the device without importing it."""

import sys
from typing import Any


def initialised_torch_device() -> Any:
    """`torch.cuda` or `torch.xpu` if this process has initialised it."""
    for name in ("cuda", "xpu"):  # ROCm builds use torch.cuda.
        backend = getattr(sys.modules.get("torch"), name, None)
        if backend is not None and backend.is_initialized() is True:
            return backend
    return None
