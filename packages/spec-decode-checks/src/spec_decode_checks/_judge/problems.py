"""What the judges share."""

from dataclasses import dataclass
from typing import NamedTuple


class Problem(NamedTuple):
    kind: str
    position: int | None
    message: str


class Flip(NamedTuple):
    """A greedy choice that differs by less than the noise."""

    margin: float


@dataclass(frozen=True)
class Standard:
    tolerance: float
    pieces: dict[int, str]

    @property
    def flip_margin(self) -> float:
        """Two tokens can each be off by the tolerance, in opposite directions."""
        return 2 * self.tolerance

    def name(self, token: int) -> str:
        return f"{self.pieces[token]!r} ({token})" if token in self.pieces else f"token {token}"
