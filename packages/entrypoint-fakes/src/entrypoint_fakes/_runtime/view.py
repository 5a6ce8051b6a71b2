"""One process's view of a stage, the directory in which another process publishes its fakes."""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, TypedDict

    # "scanned": the process read the fake's metadata, whichever group it was looking for.
    Event = Literal["started", "scanned", "listed", "loaded", "failed"]
    # A module's file (None for a namespace package) and its `__path__` (None for a plain module).
    Location = tuple[str | None, list[str] | None]

    class State(TypedDict):
        hidden: set[tuple[str, str | None]]
        receipts: dict[tuple[str, str, str], str]  # (group, name, value): the receipt file
        locations: dict[str, Location]
        sources: dict[str, int]  # module given as text: its serial number
        import_path: list[str]


SITE = "entrypoint-fakes-site"
BIN = "bin"
STATE = "state-"  # followed by a number that grows


def empty_state() -> State:
    return {"hidden": set(), "receipts": {}, "locations": {}, "sources": {}, "import_path": []}


class View:
    def __init__(self, root: str) -> None:
        self.root = root
        self.site = os.path.join(root, SITE)
        self.state = empty_state()
        self._revision: int | None = None
        self._reported: set[tuple[int, str, Event]] = set()

    def refresh(self) -> bool:
        """Catch up with the stage and say whether it changed. Unchanged, it costs one `stat`."""
        try:
            revision = os.stat(self.site).st_mtime_ns
            if revision == self._revision:
                return False
            state = self._read_state()
        except OSError:
            if self._revision is None:
                return False
            revision, state = None, empty_state()
        for name, serial in self.state["sources"].items():
            if state["sources"].get(name) != serial:
                sys.modules.pop(name, None)
        self.state, self._revision = state, revision
        self._reported.clear()
        return True

    def _read_state(self) -> State:
        # The writer may replace the file during the listing, or just after it.
        for _ in range(100):
            names = [name for name in os.listdir(self.root) if name.startswith(STATE)]
            try:
                with open(os.path.join(self.root, max(names, default=STATE)), "rb") as file:
                    state: State = marshal.loads(file.read())
                    return state
            except FileNotFoundError:
                continue
        raise FileNotFoundError(self.root)

    def covers(self, group: str, name: str) -> bool:
        hidden = self.state["hidden"]
        return (group, name) in hidden or (group, None) in hidden

    def holds(self, location: object) -> bool:
        """Whether a distribution at `location` is a fake of this stage or of one nested in it."""
        return str(location).startswith(self.root + os.sep)

    def report(self, key: tuple[str, str, str], event: Event, detail: str = "") -> None:
        """Leave a receipt if the entry point is one of this stage's fakes."""
        path = self.state["receipts"].get(key)
        if path is None:
            return
        if event not in ("loaded", "failed"):
            occasion = (os.getpid(), path, event)
            if occasion in self._reported:
                return
            self._reported.add(occasion)
        receipt = (event, os.getpid(), _process_name(), os.environ.get("VLLM_PLUGINS"), detail)
        try:
            # No O_CREAT: a receipt that comes after teardown must not bring the file back.
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        except OSError:
            return
        try:
            os.write(descriptor, f"{receipt!a}\n".encode())
        finally:
            os.close(descriptor)


def _process_name() -> str:
    current_process = getattr(sys.modules.get("multiprocessing"), "current_process", None)
    if current_process and current_process().name != "MainProcess":
        return str(current_process().name)
    words = [os.path.basename(word) for word in getattr(sys, "orig_argv", ["python"])[:3]]
    return " ".join(" ".join(words).split())[:60]
