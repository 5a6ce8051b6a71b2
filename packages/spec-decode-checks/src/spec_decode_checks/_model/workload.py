"""How hard a run tries, and what its answers are held to."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import msgspec

from .errors import UsageError

SAMPLED_TOKENS = 32_000
QUICK_SAMPLED_TOKENS = 4_000
MAX_SAMPLED_TOKENS = 1_000_000
TIMEOUT = 600.0
LEAST_LENGTH = 64
_USUAL_PROMPT, _USUAL_OUTPUT = 2048, 200
# Called with a step's name and the share of the work that is done.
Progress = Callable[[str, float], None]


class Exploring(msgspec.Struct, frozen=True):
    minutes: float
    within: tuple[str, ...]  # the checks whose parameters and situations it may use
    drawn: dict[str, Any] = {}  # the settings of this round


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """What the candidate is asked."""

    checks: tuple[str, ...]
    quick: bool
    sampled_tokens: int
    seed: int
    max_length: int | None = None
    lora: str | None = None
    exploring: Exploring | None = None

    @property
    def wanted(self) -> tuple[str, ...]:
        """The checks that the user left in."""
        return self.exploring.within if self.exploring else self.checks

    @property
    def repeats(self) -> int:
        """Requests for each boundary at each offset."""
        return 2 if self.quick else 6

    @property
    def tries(self) -> int:
        """Of a boundary at each offset, where each is a short request in a batch."""
        return self.repeats if self.quick else 4 * self.repeats

    @property
    def greedy_tokens(self) -> int:
        return 32 if self.quick else 64

    def length_limit(self, context: int) -> int:
        """The most tokens that a prompt and its output may have together."""
        return min(context, self.max_length or context)


def scaled_timeout(timeout: float, longest_prompt: int, longest_output: int = 0) -> float:
    """A long prefill or output is no hang."""
    return timeout * max(longest_prompt / _USUAL_PROMPT, longest_output / _USUAL_OUTPUT, 1)


class Thresholds(msgspec.Struct, frozen=True, kw_only=True):
    """What the answers are held to."""

    tolerance: float | None = None
    min_acceptance: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{name: options[name] for name in cls.__struct_fields__})

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise UsageError(f"the tolerance is {self.tolerance}: give a finite number, 0 or more")
        if self.min_acceptance is not None and not 0 <= self.min_acceptance <= 1:
            raise UsageError(
                f"the acceptance floor is {self.min_acceptance}: give a share from 0 to 1"
            )
