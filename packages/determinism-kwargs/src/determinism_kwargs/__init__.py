"""Give, and measure, the settings that make two engine runs comparable."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api import determinism_kwargs, profile
    from ._compare import Difference, numeric_differences
    from ._errors import ConflictError, DeterminismWarning, ProfileError
    from ._platforms import Platform
    from ._profile import Profile, Setting

__all__ = [
    "ConflictError",
    "DeterminismWarning",
    "Difference",
    "Platform",
    "Profile",
    "ProfileError",
    "Setting",
    "determinism_kwargs",
    "numeric_differences",
    "profile",
]

# Every pytest run imports this module for the plugin, so the names load on first use.
_HOMES = {
    "ConflictError": "_errors",
    "DeterminismWarning": "_errors",
    "Difference": "_compare",
    "Platform": "_platforms",
    "Profile": "_profile",
    "ProfileError": "_errors",
    "Setting": "_profile",
    "determinism_kwargs": "_api",
    "numeric_differences": "_compare",
    "profile": "_api",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for a lazy one.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
