"""Which checks exist, and how hard a run tries."""

import math
from collections.abc import Iterable

import msgspec

from ._errors import UsageError

PARAMETER_CHECKS = (
    "penalties",
    "allowed-tokens",
    "bad-words",
    "logit-bias",
    "structured-output",
    "stop-tokens",
    "stop-strings",
    "eos",
    "max-tokens",
    "min-tokens",
    "max-model-len",
)
CHECKS = ("greedy", "logprobs", *PARAMETER_CHECKS, "sampling", "token-budget")

SAMPLED_TOKENS = 32_000
QUICK_SAMPLED_TOKENS = 4_000
MAX_SAMPLED_TOKENS = 1_000_000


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


def make_effort(
    only: Iterable[str] | None = None,
    quick: bool = False,
    sampled_tokens: int | None = None,
    seed: int = 0,
) -> Effort:
    if isinstance(only, str):
        only = [name.strip() for name in only.split(",")]
    wanted = set(CHECKS if only is None else only)
    if not wanted or not wanted <= set(CHECKS):
        unknown = ", ".join(map(repr, sorted(wanted - set(CHECKS)))) or "an empty list"
        raise UsageError(f"{unknown} is no check: choose from {', '.join(CHECKS)}")
    if sampled_tokens is None:
        sampled_tokens = QUICK_SAMPLED_TOKENS if quick else SAMPLED_TOKENS
    if not 1 <= sampled_tokens <= MAX_SAMPLED_TOKENS:
        raise UsageError(
            f"cannot sample {sampled_tokens} tokens: give a number from 1 to {MAX_SAMPLED_TOKENS}"
        )
    checks = tuple(name for name in CHECKS if name in wanted)
    return Effort(checks=checks, quick=quick, sampled_tokens=sampled_tokens, seed=seed)
