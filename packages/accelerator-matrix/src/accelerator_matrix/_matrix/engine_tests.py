"""Whether a lane's engine tests all skipped, from counts that its JUnit files also hold."""

from collections.abc import Mapping

# A lane sets this for its pytest, to WHOLE or SHARD. A shard cannot know what the others ran.
LANE_VARIABLE = "_ACCELERATOR_MATRIX_LANE"
WHOLE, SHARD = "whole", "shard"
# Each is judged alone: tests that only import the engine must not cover for those that boot it.
MARKERS = ("device_memory", "engine")


def count_name(marker: str, *, ran: bool) -> str:
    return f"{marker}_tests_{'ran' if ran else 'skipped'}"


COUNTS = [count_name(marker, ran=ran) for marker in MARKERS for ran in (True, False)]


def all_skipped(counts: Mapping[str, int]) -> str | None:
    """The complaint, if there is cause for one."""
    for marker in MARKERS:
        skipped = counts.get(count_name(marker, ran=False))
        if skipped and not counts.get(count_name(marker, ran=True)):
            return (
                f"every test marked {marker} was skipped ({skipped} in all). Fix the cause, which "
                f'-rs shows, or leave them out with -m "not {marker}"'
            )
    return None
