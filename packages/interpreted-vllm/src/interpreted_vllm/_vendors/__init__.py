"""Stand-ins for the vendors' own libraries. Like the real ones, they ignore visibility masks."""

import sys


def used_bytes() -> int:
    """By this process, which uses none until it has imported torch."""
    if "torch" not in sys.modules:
        return 0
    from .._device.state import device

    return device.allocated
