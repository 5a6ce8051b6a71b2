"""Which of a kernel's statements ran, for coverage.py and for whoever asks by a variable."""

import ast
import functools
import os
import sys
import threading
from collections.abc import Sequence
from types import CodeType
from typing import Any

from triton.compiler.code_generator import CodeGenerator

from .._kernels.translate import STATEMENT

VARIABLE, EVENT = "INTERPRETED_VLLM_LINES", "interpreted_vllm.kernel_lines"


def is_wanted() -> bool:
    return os.environ.get(VARIABLE, "0") not in ("", "0") or _is_measured()


def install() -> None:
    """Each statement starts with a print: locations do not survive Triton's passes."""
    visit, kernel = CodeGenerator.visit_compound_statement, threading.local()

    def visit_marked(generator: Any, statements: Any) -> None:
        module = generator.jit_fn.fn.__module__
        if not is_wanted() or module.startswith("triton.") or isinstance(statements, ast.AST):
            visit(generator, statements)
            return
        if generator.is_kernel:
            kernel.module = module
        # Triton's cache knows a kernel by its text, so it may be another module's next time.
        name = "" if module == getattr(kernel, "module", None) else module
        for statement in statements:
            place = f"{name}:{generator.begin_line + statement.lineno}"
            generator.builder.create_print(STATEMENT + place, False, [], [])
            visit(generator, [statement])
            if isinstance(statement, ast.Return):
                return

    CodeGenerator.visit_compound_statement = visit_marked


def report(kernels_file: str, places: tuple[str, ...]) -> None:
    for file, lines in _by_file(kernels_file, places).items():
        sys.audit(EVENT, file, lines)
        if _is_measured():
            # So coverage.py applies its own filters and contexts, and saves them with the rest.
            exec(_passing_through(file, lines), {})


def _is_measured() -> bool:
    coverage = sys.modules.get("coverage")
    return bool(coverage and coverage.Coverage.current())


@functools.cache
def _by_file(kernels_file: str, places: Sequence[str]) -> dict[str, tuple[int, ...]]:
    found: dict[str, set[int]] = {}
    for module, _, line in (place.rpartition(":") for place in places):
        if file := getattr(sys.modules.get(module), "__file__", None) if module else kernels_file:
            found.setdefault(file, set()).add(int(line))
    return {file: tuple(sorted(lines)) for file, lines in found.items()}


@functools.cache
def _passing_through(file: str, lines: tuple[int, ...]) -> CodeType:
    return compile("\n".join("_ = 0" * (n in lines) for n in range(1, lines[-1] + 1)), file, "exec")
