"""Run a translated kernel over a grid."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import arithmetic, control, memory, reductions
from .types import DTYPES, Array, whole

# Programs run in groups whose largest value has about this many elements.
_ELEMENTS_AT_ONCE = 2**17

Grid = tuple[int, int, int]


class Kernel:
    def __init__(self, name: str, source: str) -> None:
        names: dict[str, Any] = {
            "np": np,
            "arithmetic": arithmetic,
            "control": control,
            "memory": memory,
            "reductions": reductions,
            "MATH": arithmetic.MATH,
            "signed": arithmetic.signed,
            "unsigned": arithmetic.unsigned,
            "whole": whole,
            **DTYPES,
        }
        with np.errstate(all="ignore"):
            exec(compile(source, f"<{name}, as interpreted-vllm runs it>", "exec"), names)
        self._function = names["kernel"]
        self._parameters = names["PARAMETERS"]
        together = max(_ELEMENTS_AT_ONCE // names["LARGEST_BLOCK"], 1)
        self._group_size = 1 if names["ONE_BY_ONE"] else together

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        """A pointer's argument is a tensor or an address."""
        values = [
            _scalar(argument, *parameter)
            for argument, parameter in zip(arguments, self._parameters, strict=True)
        ]
        # A device overflows and divides by zero in silence, and kernels rely on it.
        with np.errstate(all="ignore"):
            for group in _groups(grid, self._group_size):
                self._function(*values, *group)


def _scalar(argument: Any, element: str, pointee: str | None) -> Array:
    if pointee is not None:
        address = argument if isinstance(argument, int) else argument.data_ptr()
        return np.array([memory.pointer_at(address, pointee)])
    return np.array([argument]).astype(DTYPES[element])


@functools.lru_cache(maxsize=256)
def _groups(grid: Grid, size: int) -> list[tuple[Array, ...]]:
    """The values of `expressions.GRID` for each group of programs."""
    ids = np.indices(grid, np.int32).reshape(3, -1)
    sizes = np.array(grid, np.int32)[:, None]
    return [
        (group[0], *(axis if (axis != axis[0]).any() else axis[:1] for axis in group), *sizes)
        for start in range(0, ids.shape[1], size)
        for group in [ids[:, start : start + size]]
    ]
