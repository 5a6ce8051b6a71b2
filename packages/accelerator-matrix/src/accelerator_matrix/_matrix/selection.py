"""The lanes of a matrix."""

from collections.abc import Sequence

from accelerator_matrix._lanes import ACCELERATORS, Lane

LANE_METHODS = ("fork", "spawn")


def select_lanes(
    accelerators: Sequence[str] = ACCELERATORS, start_methods: Sequence[str] = LANE_METHODS
) -> list[Lane]:
    for names in (accelerators, start_methods):
        if isinstance(names, str):
            raise TypeError(f"expected a list of names; write [{names!r}]")
    return [Lane(name, method) for name in accelerators for method in start_methods]


def label_of(lane: Lane) -> str:
    """What reports and CI jobs call the lane. An emulated pass must not look like a real one."""
    return f"{lane.name}-emulated" if lane.emulated else lane.name
