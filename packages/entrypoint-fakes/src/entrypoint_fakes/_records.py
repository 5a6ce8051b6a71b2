"""What scopes have asked for. The order of the records decides what is visible."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from ._targets import Target

_serials = count(1)


@dataclass(frozen=True, eq=False)
class Record:
    serial: int = field(default_factory=_serials.__next__, init=False)


@dataclass(frozen=True, eq=False)
class DistributionRecord(Record):
    name: str
    version: str
    requires: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class EntryPointRecord(Record):
    group: str
    name: str
    target: Target
    distribution: DistributionRecord
    import_path: list[str]


@dataclass(frozen=True, eq=False)
class ModuleRecord(Record):
    name: str
    source: str


@dataclass(frozen=True, eq=False)
class HideRecord(Record):
    group: str
    name: str | None


def visible_entry_points(records: Iterable[Record]) -> dict[tuple[str, str], EntryPointRecord]:
    """A hide covers the fakes that came before it, not those that follow."""
    visible: dict[tuple[str, str], EntryPointRecord] = {}
    for record in records:
        if isinstance(record, EntryPointRecord):
            visible[record.group, record.name] = record
        elif isinstance(record, HideRecord):
            for group, name in list(visible):
                if group == record.group and record.name in (None, name):
                    del visible[group, name]
    return visible
