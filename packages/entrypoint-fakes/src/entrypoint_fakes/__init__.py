"""Fake and hide entry points for a whole process tree."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._fake import Fake, Load
    from ._scope import FakeDistribution, FakeEntryPoints

__all__ = ["Fake", "FakeDistribution", "FakeEntryPoints", "Load"]

if not TYPE_CHECKING:
    # Every pytest run imports this package for its plugin; only a run that uses it should pay.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _fake, _scope

        return getattr(_scope, name, None) or getattr(_fake, name)

    def __dir__():
        return sorted({*globals(), *__all__})
