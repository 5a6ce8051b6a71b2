"""The stages that this process is attached to, and the patches that serve them."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from .view import Event, View

_ABSENT = object()


class Consumers:
    def __init__(self, adapters: Mapping[str, Callable[[Consumers, Any], None]]) -> None:
        self.adapters = adapters
        self.views: dict[str, View] = {}
        self.on_change: list[Callable[[], object]] = []
        self.on_restore: list[Callable[[], object]] = []
        self._adapted: list[object] = []

    def sync(self) -> list[View]:
        """Bring every view up to date and return them, the innermost first."""
        views = list(self.views.values())
        if sum(view.refresh() for view in views):
            for reset in self.on_change:
                reset()
        return sorted(views, key=lambda view: -len(view.root))

    def adapt(self, name: str, module: object) -> None:
        if not self.views or module in self._adapted:
            return
        self._adapted.append(module)
        try:
            self.adapters[name](self, module)
        except AttributeError as error:
            # The program under test must still be able to import it.
            import warnings

            warnings.warn(
                f"entrypoint-fakes does not know this version of {name} ({error})."
                " Through it, hidden entry points may be visible and loads leave no receipt.",
                stacklevel=1,
            )

    def adapt_imported(self) -> None:
        for name in self.adapters:
            if sys.modules.get(name) is not None:
                self.adapt(name, sys.modules[name])

    def restore(self) -> None:
        self.on_change.clear()
        self._adapted.clear()
        while self.on_restore:
            self.on_restore.pop()()

    def patch(self, owner: Any, name: str, replacement: object) -> None:
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)

        def undo() -> None:
            # If someone has wrapped ours since, it stays; without a stage it does nothing.
            if vars(owner).get(name) is not replacement:
                return
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_restore.append(undo)

    def run_before(self, owner: Any, name: str, action: Callable[[], object]) -> None:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            action()
            return original(*args, **kwargs)

        self.patch(owner, name, method)

    def hides(self, group: str, name: str, locate: Callable[[], object]) -> bool:
        views = list(self.views.values())
        return any(view.covers(group, name) and not view.holds(locate()) for view in views)

    def report(self, key: tuple[str, str, str], event: Event, detail: str = "") -> None:
        for view in list(self.views.values()):
            view.report(key, event, detail)

    def load(self, key: tuple[str, str, str], load: Callable[[], object]) -> object:
        __tracebackhide__ = True
        if not any(key in view.state["receipts"] for view in self.sync()):
            return load()
        try:
            loaded = load()
        except BaseException:
            import traceback

            self.report(key, "failed", traceback.format_exc())
            raise
        self.report(key, "loaded")
        return loaded
