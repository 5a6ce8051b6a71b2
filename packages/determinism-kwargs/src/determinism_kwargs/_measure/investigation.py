"""What `probe` and `minimize` share: a search, and a report that is valid at every moment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from .._machine import describe
from .._profile import Profile, Setting
from .._result_file import FORMAT_VERSION
from .candidates import is_given
from .search import NOTHING, Names, Search


class ExperimentError(Exception):
    """An experiment could not be made, so the search cannot go on."""


class Investigation(ABC):
    tool: ClassVar[str]

    def __init__(
        self, platform: str, candidates: Sequence[Setting], engine_kwargs: Mapping[str, Any]
    ) -> None:
        self.status = "interrupted"  # True of every report but the last.
        self.error: str | None = None
        # Called before each experiment with what comes next.
        self.on_progress: Callable[[str], None] = lambda message: None
        self._platform = platform
        self._measured_on = describe(platform)
        self._candidates = candidates
        self._given = {s.name for s in candidates if is_given(s, engine_kwargs)}
        self._open = [s.name for s in candidates if s.name not in self._given]
        self._search = Search(self._open, self._suffices)

    def run(self) -> None:
        try:
            found = NOTHING if self._search.suffices(NOTHING) else self._search.run(self._guesses())
        except ExperimentError as error:
            self.status, self.error = "failed", str(error)
        else:
            self.status = (
                "nothing-suffices" if found is None else "found" if found else "nothing-needed"
            )

    def report(self) -> dict[str, Any]:
        """The content of the result file."""
        chosen = self._profile(self._search.best or NOTHING)
        return {
            "format_version": FORMAT_VERSION,
            "tool": self.tool,
            "status": self.status,
            "summary": self._summary(),
            "kwargs": chosen.kwargs,
            "env": chosen.env,
            "measured_on": self._measured_on,
            "settings": [
                {"name": s.name, "value": s.value, "env": s.env, "verdict": self._verdict(s.name)}
                | self._evidence(s)
                for s in self._candidates
            ],
            **self._details(),
            "error": self.error,
        }

    def _verdict(self, name: str) -> str:
        if name in self._given:
            return "given"
        if self.status in ("found", "nothing-needed"):
            return "needed" if name in (self._search.best or NOTHING) else "needless"
        return "insufficient" if self.status == "nothing-suffices" else "undecided"

    def _summary(self) -> str:
        if self.status not in ("interrupted", "failed"):
            return self._conclusion()
        opening = "Interrupted." if self.status == "interrupted" else "The search could not go on."
        if best := self._search.best:
            return f"{opening} So far, {self._spell(best)} will do; some of it may be needless."
        return f"{opening} No sufficient settings are known yet."

    def _profile(self, names: Names) -> Profile:
        chosen = tuple(s for s in self._candidates if s.name in names)
        return Profile(self._platform, "measured", chosen)

    def _in_order(self, names: Names) -> list[str]:
        return [s.name for s in self._profile(names).settings]

    def _spell(self, names: Names) -> str:
        return ", ".join(map(str, self._profile(names).settings)) or "no settings"

    @abstractmethod
    def _suffices(self, names: Names) -> bool:
        """Make one experiment."""

    @abstractmethod
    def _guesses(self) -> list[Names]:
        """What to try first, once the experiment without settings has failed."""

    @abstractmethod
    def _conclusion(self) -> str:
        """The summary of a finished search."""

    @abstractmethod
    def _evidence(self, setting: Setting) -> dict[str, Any]:
        """The figures behind one setting's verdict."""

    @abstractmethod
    def _details(self) -> dict[str, Any]:
        """The report's keys that are this tool's own."""
