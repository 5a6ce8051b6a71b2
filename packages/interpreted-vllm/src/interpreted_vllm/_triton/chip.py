"""For `run --compile`: Triton's own backend compiles the kernel too, and says what it needs."""

import tempfile
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir

from .._kernels.translate import STATEMENT


def compile_for_the_chip(
    stages: dict[str, Callable[..., Any]], module: Any, metadata: dict[str, Any]
) -> None:
    """Triton holds what this leaves in `metadata` to the device's limits when it loads a kernel."""
    # The stages change their module, and only a file can be parsed into a second one.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".ttir") as file:
        lines = (line for line in str(module).splitlines() if STATEMENT not in line)
        print(*lines, sep="\n", file=file, flush=True)
        code = ir.parse_mlir_module(file.name, module.context)
    code.context = module.context
    for stage in stages.values():
        code = stage(code, metadata)
