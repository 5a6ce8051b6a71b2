"""Import hooks: find the modules that fakes point to, and notice consumers as they are imported."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

    from .consumers import Consumers


class FrontFinder:
    """First in line, since a child may well have another `tests` or `conftest` on its path."""

    def __init__(self, consumers: Consumers) -> None:
        self._consumers = consumers

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._consumers.adapters:
            return self._adapting_spec(name, path, target)
        for view in self._consumers.sync():
            if name in view.state["locations"]:
                file, search_path = view.state["locations"][name]
                spec = ModuleSpec(name, SourceFileLoader(name, file) if file else None, origin=file)
                spec.has_location = file is not None
                spec.submodule_search_locations = search_path
                return spec
        return None

    def _adapting_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _AdaptingLoader(spec.loader, self._consumers)  # type: ignore[assignment]
                return spec
        return None


class _AdaptingLoader:
    def __init__(self, loader: Any, consumers: Consumers) -> None:
        self._loader = loader
        self._consumers = consumers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._consumers.adapt(module.__spec__.name, module)


class FallbackFinder:
    """Last in line: looks in the folders that only the test's process has on `sys.path`."""

    def __init__(self, consumers: Consumers) -> None:
        self._consumers = consumers

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or name in ("sitecustomize", "usercustomize"):
            return None
        views = self._consumers.sync()
        return PathFinder.find_spec(name, [p for view in views for p in view.state["import_path"]])
