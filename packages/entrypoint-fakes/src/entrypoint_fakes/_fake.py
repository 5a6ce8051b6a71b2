"""A fake entry point, and the receipts that processes leave for it."""

import ast
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ._diagnosis import Receipt, diagnose
from ._layout import receipt_file
from ._records import EntryPointRecord, HideRecord, visible_entry_points
from ._stage import Stage, current_stage


@dataclass(frozen=True)
class Load:
    """One successful `EntryPoint.load()`."""

    pid: int
    process: str
    """Its multiprocessing name, or else the start of its command line."""
    in_child: bool


class Fake:
    """What `FakeEntryPoints.add` returns. Its receipts stay readable after the scope has ended."""

    def __init__(self, record: EntryPointRecord, stage: Stage) -> None:
        self.group = record.group
        self.name = record.name
        self.value = record.target.value
        self._record = record
        self._stage = stage
        self._file = Path(receipt_file(stage.directory.root, record))
        self._creator = os.getpid()
        self._log = b""

    def __repr__(self) -> str:
        return f"<Fake {self.group}:{self.name} = {self.value}>"

    def __getstate__(self) -> dict[str, object]:
        self._collect()  # The copy may be read only after the receipt file has gone.
        return vars(self)

    @property
    def loads(self) -> list[Load]:
        """Every load so far, in any process, oldest first."""
        return [
            Load(receipt.pid, receipt.process, receipt.in_child)
            for receipt in self._receipts()
            if receipt.event == "loaded"
        ]

    def assert_loaded(self, *, in_child: bool = False) -> None:
        """Fail with a diagnosis unless some process loaded it; with `in_child`, another process."""
        __tracebackhide__ = True
        if any(load.in_child or not in_child for load in self.loads):
            return
        records = self._stage.records
        active = self._record in records
        if os.getpid() != self._creator:
            records += [r for r in current_stage().records if isinstance(r, HideRecord)]
        path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        raise AssertionError(
            diagnose(
                self._record,
                self._receipts(),
                in_child=in_child,
                hidden=active and self._record not in visible_entry_points(records).values(),
                pythonpath_dropped=active and self._stage.directory.site not in path,
            )
        )

    def _collect(self) -> None:
        with suppress(FileNotFoundError):
            self._log = self._file.read_bytes()

    def _receipts(self) -> list[Receipt]:
        self._collect()
        receipts = []
        # What follows the last newline is a receipt that is still being written.
        for line in self._log.decode().split("\n")[:-1]:
            event, pid, process, allow_list, detail = ast.literal_eval(line)
            # A test that was forked from the creator is no child of the test.
            in_child = pid not in (self._creator, os.getpid())
            receipts.append(Receipt(event, pid, process, in_child, allow_list, detail))
        return receipts
