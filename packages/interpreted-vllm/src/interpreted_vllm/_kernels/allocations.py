"""The memory that a launch may touch, and what to say when it touches any other."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .program import Access

Span = tuple[int, int]  # an allocation's first address, and its size
# Given an address, returns the allocation there if a kernel may come by it as a raw number.
Lookup = Callable[[int], Span | None]


class Pointer(NamedTuple):
    address: int
    allocation: Span = (0, 0)
    name: str = ""


def allocation_at(
    address: int, access: Access, arguments: Sequence[object], lookup: Lookup
) -> Span | None:
    for pointer in _pointers(access, arguments):
        if 0 <= address - pointer.allocation[0] <= pointer.allocation[1] - access.size:
            return pointer.allocation
    found = lookup(address)
    return found if found and address + access.size <= sum(found) else None


def describe(address: int, access: Access, arguments: Sequence[object]) -> str:
    def distance(pointer: Pointer) -> int:
        start, size = pointer.allocation
        return max(start - address, address - start - size)

    said = f"{access.kind} {access.size} bytes at {address % 2**64:#x}"
    if address % access.size:
        return f"misaligned address: it {said}"
    if not (pointers := _pointers(access, arguments)):
        return f"illegal memory access: it {said}, where nothing is allocated"
    nearest = min(pointers, key=distance)
    index = (address - nearest.address) // access.size
    start, size = nearest.allocation
    first, end = ((edge - nearest.address) // access.size for edge in (start, start + size))
    extent = f"holds elements {first} to {end - 1}" if size else "is empty or unknown"
    origin = "" if access.origins else "; the address is a raw one, and that is only the nearest"
    return (
        f"illegal memory access: it {said}, which is element {index} of the argument "
        f"{nearest.name}, whose allocation {extent}{origin}"
    )


def _pointers(access: Access, arguments: Sequence[object]) -> list[Pointer]:
    among = [arguments[number] for number in access.origins] or arguments
    return [argument for argument in among if isinstance(argument, Pointer)]
