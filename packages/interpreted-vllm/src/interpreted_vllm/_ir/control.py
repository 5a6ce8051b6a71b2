"""Branches and loops, where the programs of a grid may part ways.

A region is a function of its own arguments, followed by the outer values that it uses. Where
programs disagree, each side runs on just its own programs, and the results are merged.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .types import Array

Values = Sequence[Array]
Region = Callable[..., Values]


def branch(
    condition: Array, then: Region, then_values: Values, otherwise: Region, other_values: Values
) -> Values:
    taken = np.count_nonzero(condition)
    if taken == len(condition):
        return then(*then_values)
    if not taken:
        return otherwise(*other_values)
    yes, no = np.flatnonzero(condition), np.flatnonzero(~condition)
    return _merge([(yes, then(*_of(yes, then_values))), (no, otherwise(*_of(no, other_values)))])


def for_loop(
    start: Array, stop: Array, step: Array, body: Region, carried: Values, outer: Values
) -> Values:
    if len(start) == len(stop) == len(step) == 1:
        for index in np.arange(start[0], stop[0], step[0], dtype=start.dtype)[:, None]:
            carried = body(index, *carried, *outer)
        return carried
    count = len(carried)

    def test(index: Array, *rest: Array) -> Values:
        return (index < rest[count], index, *rest[:count])

    def advance(index: Array, *rest: Array) -> Values:
        return (index + rest[count + 1], *body(index, *rest[:count], *rest[count + 2 :]))

    return while_loop(test, advance, (start, *carried), (stop, step, *outer))[1:]


def while_loop(test: Region, body: Region, carried: Values, outer: Values) -> Values:
    finished: list[tuple[Array, Values]] = []
    running: Array | None = None  # None: all programs
    while True:
        condition, *carried = test(*carried, *outer)
        going_on = np.count_nonzero(condition)
        if not going_on:
            return carried if running is None else _merge([*finished, (running, carried)])
        if going_on < len(condition):
            running = np.arange(len(condition)) if running is None else running
            yes, no = np.flatnonzero(condition), np.flatnonzero(~condition)
            finished.append((running[no], _of(no, carried)))
            running, carried, outer = running[yes], _of(yes, carried), _of(yes, outer)
        carried = body(*carried, *outer)


def _of(programs: Array, values: Values) -> list[Array]:
    return [value if len(value) == 1 else value.take(programs, axis=0) for value in values]


def _merge(groups: Sequence[tuple[Array, Values]]) -> Values:
    total = sum(len(programs) for programs, _ in groups)
    merged = []
    for parts in zip(*(values for _, values in groups), strict=True):
        block = map(max, *(part.shape[1:] for part in parts))
        merged.append(np.empty((total, *block), parts[0].dtype))
        for (programs, _), part in zip(groups, parts, strict=True):
            merged[-1][programs] = part
    return merged
