"""Attach this process to stages, and detach it again."""

from __future__ import annotations

import sys

from .adapters import ADAPTERS
from .consumers import Consumers
from .finders import FallbackFinder, FrontFinder
from .view import View

_consumers = Consumers(ADAPTERS)
_front = FrontFinder(_consumers)
_fallback = FallbackFinder(_consumers)

sync = _consumers.sync


def attach(root: str) -> None:
    if root in _consumers.views:
        return
    _consumers.views[root] = View(root)
    if _front not in sys.meta_path:
        sys.meta_path.insert(0, _front)
    if _fallback not in sys.meta_path:
        sys.meta_path.append(_fallback)
    _consumers.adapt_imported()
    sync()


def attach_child(root: str) -> None:
    """Attach a process that is starting, and tell each fake that it was in reach."""
    attach(root)
    view = _consumers.views[root]
    for key in view.state["receipts"]:
        view.report(key, "started")


def detach(root: str) -> None:
    sync()
    _consumers.views.pop(root, None)
    if not _consumers.views:
        sys.meta_path[:] = [f for f in sys.meta_path if f is not _front and f is not _fallback]
        _consumers.restore()
