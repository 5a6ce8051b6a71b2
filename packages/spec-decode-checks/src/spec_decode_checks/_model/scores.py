"""Top-k logprobs as arrays, so that memory does not depend on the vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Stands for minus infinity, as in vLLM's HTTP API, so that differences stay defined.
IMPOSSIBLE = -9999.0
# What float32 arithmetic alone can do to two values of one engine at one position.
ROUNDING = 1e-5


class Scores(msgspec.Struct, frozen=True, eq=False):
    """What an engine reports about a run of tokens. Build it with `from_mappings`."""

    ids: np.ndarray  # (positions, top), best first; -1 pads a short row
    values: np.ndarray  # (positions, top)
    chosen: np.ndarray  # (positions,), the emitted token's value; NaN if the engine left it out
    ranks: np.ndarray  # (positions,), the emitted token's rank from 1; 0 if unknown

    @classmethod
    def from_mappings(
        cls,
        tokens: Sequence[int],
        logprobs: Sequence[Mapping[int, float]],
        top: int,
        ranks: Sequence[int] | None = None,
    ) -> Self:
        """Take a mapping for each position: the `top` best tokens and the emitted one."""
        width = max([top, *map(len, logprobs)])
        ids = np.full((len(logprobs), width), -1, np.int32)
        values = np.full(ids.shape, IMPOSSIBLE, np.float32)
        chosen = np.full(len(logprobs), np.nan, np.float32)
        for position, row in enumerate(logprobs):
            ids[position, : len(row)] = list(row)
            values[position, : len(row)] = list(row.values())
            if position < len(tokens):
                chosen[position] = row.get(tokens[position], np.nan)
        # Ties go by id: engines list the emitted token first, and no order may depend on the draw.
        order = np.lexsort((ids, -values, ids < 0), axis=1)[:, :top]
        return cls(
            np.take_along_axis(ids, order, 1),
            np.maximum(np.take_along_axis(values, order, 1), np.float32(IMPOSSIBLE)),
            np.maximum(chosen, np.float32(IMPOSSIBLE)),
            np.array([0] * len(logprobs) if ranks is None else ranks, np.int32),
        )

    def __len__(self) -> int:
        return len(self.chosen)


def first(scores: Scores, positions: int) -> Scores:
    return at(scores, slice(positions))


def at(scores: Scores, positions: slice | Array) -> Scores:
    return Scores(*(array[positions] for array in msgspec.structs.astuple(scores)))


def joined(parts: Sequence[Scores]) -> Scores:
    """One after the other, each cut to the narrowest."""
    top = min(part.ids.shape[1] for part in parts)
    columns = zip(*(msgspec.structs.astuple(best(part, top)) for part in parts), strict=True)
    return Scores(*map(np.concatenate, columns))


def listed(scores: Scores) -> int:
    """How many entries every position has."""
    return int((scores.ids >= 0).sum(axis=1).min(initial=scores.ids.shape[1]))


def best(scores: Scores, top: int) -> Scores:
    return Scores(scores.ids[:, :top], scores.values[:, :top], scores.chosen, scores.ranks)


def without_padding(scores: Scores | None) -> Scores | None:
    """Cut all positions to the shortest, whose last entry then bounds what is not listed."""
    return best(scores, top) if scores is not None and (top := listed(scores)) else None


def value_of(scores: Scores, position: int, token: int) -> float | None:
    found = scores.values[position][scores.ids[position] == token]
    return float(found[0]) if len(found) else None


def gaps(one: Scores, other: Scores) -> Array:
    """The largest difference at each position, for two reports on the same tokens."""
    # Scores that were put together from single steps lack an emitted token that is not listed.
    above_the_list = np.maximum(one.chosen - other.values[:, -1], 0)
    largest: Array = np.maximum.reduce(
        [
            np.where(np.isnan(other.chosen), above_the_list, np.abs(one.chosen - other.chosen)),
            entry_gaps(one, other).max(axis=1),
            entry_gaps(other, one).max(axis=1),
        ]
    )
    return np.nan_to_num(largest, nan=-IMPOSSIBLE, posinf=-IMPOSSIBLE)


def entry_gaps(one: Scores, other: Scores) -> Array:
    """How far each entry of `one` is from `other`, at least.

    A token that `other` does not list is at most as likely as the last one that it does.
    """
    same = one.ids[:, :, None] == other.ids[:, None, :]
    matched = np.take_along_axis(other.values, same.argmax(axis=2), 1)
    above_the_list = np.maximum(one.values - other.values[:, -1:], 0)
    least: Array = np.where(same.any(axis=2), np.abs(one.values - matched), above_the_list)
    return least


def common_prefix(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
