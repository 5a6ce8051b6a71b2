"""Triton's blocks, as recipes for one element.

All lengths are powers of two, so an element's place is a row of bits, each taken from a loop's
counter. Reshaping leaves the row as it is, broadcasting drops bits, and transposing reorders them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from .code import Code, Operand, Scalar, literal
from .types import DTYPES, Type, llvm_type

# A shorter last axis gets no loop of its own, as it would not fill a vector.
_SHORTEST_ROW = 8


class Counter(NamedTuple):
    value: Scalar
    width: int
    level: int  # of the loop in which it is known


class Bit(NamedTuple):
    counter: Counter
    position: int


Place = tuple[Bit, ...]  # the most significant first
ZERO, ONE = (Bit(Counter(literal("i64", n), 1, 0), 0) for n in (0, 1))


@dataclass(eq=False)
class Block:
    type: Type
    recipe: Callable[[Place], Scalar]
    address: Scalar | None = None  # where its elements lie, if they are stored
    size_of_recipe: int = 0
    live_rows: Scalar | None = None  # if only that many of its first rows are needed


def width(shape: Sequence[int]) -> int:
    return math.prod(shape).bit_length() - 1


def by_axis(place: Place, shape: Sequence[int]) -> list[Place]:
    bits = iter(place)
    return [tuple(itertools.islice(bits, width([length]))) for length in shape]


def joined(axes: Sequence[Place]) -> Place:
    return tuple(itertools.chain(*axes))


def uniform(type: Type, x: Scalar) -> Block:
    return Block(type, lambda place: x)


class BlockCode(Code):
    def __init__(self, first_free_byte: int) -> None:
        super().__init__(first_free_byte)
        self._known: dict[tuple[Block, Place], Scalar] = {}

    def element(self, block: Block, place: Place = ()) -> Scalar:
        """Computed once, in the outermost loop that determines it."""
        if len(self.levels) == 1 or not block.type.shape:
            return block.recipe(place)
        if (block, place) not in self._known:
            level, self.level = self.level, max((bit.counter.level for bit in place), default=0)
            self._known[block, place] = block.recipe(place)
            self.level = level
        return self._known[block, place]

    def bits(self, value: Scalar, count: int) -> Place:
        """The place that a number names."""
        counter = Counter(value, count, self.level)
        return tuple(Bit(counter, position) for position in reversed(range(count)))

    def number(self, place: Place) -> Scalar:
        total = literal("i64", 0)
        runs = itertools.groupby(enumerate(place), lambda x: (x[1].counter, x[0] + x[1].position))
        for (counter, _), run in runs:
            bits = [bit for _, bit in run]
            part = counter.value
            if len(bits) < counter.width:
                part = self.op("and", self.op("lshr", part, bits[-1].position), 2 ** len(bits) - 1)
            total = self.op("add nuw nsw", self.op("shl nuw nsw", total, len(bits)), part)
        return total

    @contextmanager
    def each(
        self, shape: Sequence[int], live_rows: Scalar | None = None, *, independent: bool = True
    ) -> Iterator[Place]:
        """Loop over the places of a block, or at least over those of its live rows."""
        if not shape:
            yield ()
            self._known.clear()
            return
        count = math.prod(shape)
        row = shape[-1] if shape[-1] >= _SHORTEST_ROW else count
        rounds: Operand = count // row
        if live_rows and row < count:
            rounds = self.op("mul", live_rows, count // row // shape[0])
        with self.outlined(), self.loop(rounds) as outer:
            high = self.bits(outer, width([count // row]))
            with self.loop(row, independent=independent) as inner:
                yield high + self.bits(inner, width([row]))
        self._known.clear()

    def buffer(self, type: Type, live_rows: Scalar | None = None) -> Block:
        held = llvm_type(type.element)
        size = math.prod(type.shape) * DTYPES[type.element].itemsize
        address = self.reserve(size) if type.shape else self.variable(held)
        block: Block = Block(type, lambda place: self.load(held, self.at(block, place)), address)
        block.live_rows = live_rows
        return block

    def at(self, buffer: Block, index: Place | Scalar) -> Scalar:
        assert buffer.address
        offset = index if isinstance(index, Scalar) else self.number(index)
        return self.address(buffer.address, llvm_type(buffer.type.element), offset)

    def fill(self, buffer: Block, source: Block) -> Block:
        with self.each(buffer.type.shape, buffer.live_rows) as place:
            self.store(self.element(source, place), self.at(buffer, place))
        return buffer

    def settled(self, block: Block, live_rows: Scalar | None = None) -> Block:
        """The block's values as they are now, whatever later happens to what it reads."""
        if block.type.shape:
            return self.fill(self.buffer(block.type, live_rows or block.live_rows), block)
        return uniform(block.type, self.element(block))
