"""How far apart two greedy runs of the same prompts are."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict


class Step(TypedDict):
    """One generated token, and the likeliest tokens at its position with their logprobs."""

    token: int
    top: list[tuple[int, float]]


Run = Sequence[Sequence[Step]]  # One completion for each prompt.


class Gap(NamedTuple):
    logprob: float
    diverged: int  # completions whose tokens differ


def gap_between(reference: Run, other: Run) -> Gap:
    largest, diverged = 0.0, 0
    for ours, theirs in zip(reference, other, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            largest = max(largest, _step_gap(dict(a["top"]), dict(b["top"])))
            if a["token"] != b["token"]:
                diverged += 1
                break  # From here on the contexts differ, so the logprobs rightly do.
    return Gap(largest, diverged)


def _step_gap(a: dict[int, float], b: dict[int, float]) -> float:
    # A token that one side lacks is at most as likely there as the last one listed.
    return max(
        logprob - other.get(token, min(other.values()))
        for one, other in ((a, b), (b, a))
        for token, logprob in one.items()
    )
