"""Lanes, process isolation and device sharing for pytest and nox.

PYTEST_DONT_REWRITE: a spawned test imports this before pytest starts, which pytest would warn of.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accelerator_matrix._lanes import Lane
    from accelerator_matrix._leases.lease import DeviceLease

__all__ = ["DeviceLease", "Lane"]

# Every pytest run imports this package, so its names load on first use.
_HOMES = {"DeviceLease": "_leases.lease", "Lane": "_lanes"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
