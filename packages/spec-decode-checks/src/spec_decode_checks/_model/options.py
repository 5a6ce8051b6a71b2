"""How hard a run tries, and what its answers are held to."""

import math

import msgspec

from .errors import UsageError

SAMPLED_TOKENS = 32_000
QUICK_SAMPLED_TOKENS = 4_000
MAX_SAMPLED_TOKENS = 1_000_000
TIMEOUT = 600.0


class Effort(msgspec.Struct, frozen=True, kw_only=True):
    """What the candidate is asked."""

    checks: tuple[str, ...]
    quick: bool
    sampled_tokens: int
    seed: int

    @property
    def repeats(self) -> int:
        """Requests for each boundary at each offset."""
        return 2 if self.quick else 6

    @property
    def greedy_tokens(self) -> int:
        return 32 if self.quick else 64


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """What the answers are held to."""

    tolerance: float | None = None
    min_acceptance: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise UsageError(f"the tolerance is {self.tolerance}: give a finite number, 0 or more")
        if self.min_acceptance is not None and not 0 <= self.min_acceptance <= 1:
            raise UsageError(
                f"the acceptance floor is {self.min_acceptance}: give a share from 0 to 1"
            )
