"""Stand-ins for the vendors' own libraries. Like the real ones, they ignore visibility masks."""

import sys


def used_bytes(physical_index: int) -> int:
    """By this process, which uses none until it has imported torch."""
    if "torch" not in sys.modules:
        return 0
    from .._device.state import device

    is_home = device.allocated and device.visible()[device.home.index] == physical_index
    return device.allocated if is_home else 0
