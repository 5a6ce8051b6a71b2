"""Reductions and scans with a combining function of the kernel's own."""

import numpy as np

from .control import Region, Values
from .types import Array, whole


def reduce(
    combine: Region, shape: tuple[int, ...], axis: int, operands: Values, outer: Values
) -> Values:
    """Combine the two halves again and again, as a device does. Lengths are powers of two."""
    rows = _axis_first(operands, outer, shape, axis)
    while half := len(rows[0]) // 2:
        rows = _combined(combine, [x[:half] for x in rows], [x[half:] for x in rows], outer)
    return [x[0] for x in rows]


def scan(
    combine: Region,
    shape: tuple[int, ...],
    axis: int,
    reverse: bool,
    operands: Values,
    outer: Values,
) -> Values:
    order = slice(None, None, -1 if reverse else 1)
    rows = [x[order] for x in _axis_first(operands, outer, shape, axis)]
    distance = 1
    while distance < shape[axis]:
        earlier, later = [x[:-distance] for x in rows], [x[distance:] for x in rows]
        combined = _combined(combine, earlier, later, outer)
        rows = [np.concatenate([x[:distance], y]) for x, y in zip(rows, combined, strict=True)]
        distance *= 2
    return [np.moveaxis(x[order], 0, axis + 1) for x in rows]


def first_largest(combine: Region, shape: tuple[int, ...], axis: int, operands: Values) -> Values:
    """`reduce` for the function of `tl.argmax`, which samplers apply to whole vocabularies."""
    values, indices = (whole(x, shape) for x in operands)
    largest = values.max(axis=axis + 1, keepdims=True)
    if np.isnan(largest).any():
        return reduce(combine, shape, axis, operands, ())
    candidates = np.where(values == largest, indices, np.iinfo(indices.dtype).max)
    return largest.squeeze(axis + 1), candidates.min(axis=axis + 1)


def _axis_first(operands: Values, outer: Values, shape: tuple[int, ...], axis: int) -> list[Array]:
    programs = max(map(len, (*operands, *outer)))
    return [np.moveaxis(np.broadcast_to(x, (programs, *shape)), axis + 1, 0) for x in operands]


def _combined(combine: Region, left: Values, right: Values, outer: Values) -> list[Array]:
    """The function takes scalars, so each pair of elements acts as a program of its own."""
    shape = left[0].shape
    spread = [
        x if len(x) == 1 else np.broadcast_to(x.reshape(-1, *[1] * (len(shape) - 2)), shape).ravel()
        for x in outer
    ]
    results = combine(*(x.ravel() for x in (*left, *right)), *spread)
    return [np.broadcast_to(x, left[0].size).reshape(shape) for x in results]
