"""What the parent hands to a child."""

import os
from typing import Any, NamedTuple

import pytest


class Files(NamedTuple):
    """Descriptors of scratch files that the parent reads when a child dies."""

    stdout: int
    stderr: int
    stack: int

    def clear(self) -> None:
        for descriptor in self:
            if os.fstat(descriptor).st_size:
                os.ftruncate(descriptor, 0)
                os.lseek(descriptor, 0, os.SEEK_SET)


def read_text(descriptor: int) -> str:
    # The file's position is shared with a child that may still be writing.
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


class Order(NamedTuple):
    """One test to run. The fields are plain values, so that it can be sent."""

    mark: int
    timeout: float | None
    env: dict[str, str | None]
    lease: dict[str, Any] | None
    coverage: dict[str, Any] | None


class Address(NamedTuple):
    """How a child that collects the file anew recognises the test."""

    path: str
    names: tuple[str, ...]
    # For ids that differ from run to run, such as those that hold an object's address.
    position: tuple[Any, ...]

    @classmethod
    def of(cls, item: pytest.Item) -> "Address":
        chain = item.listchain()
        file = max((i for i, node in enumerate(chain) if isinstance(node, pytest.File)), default=0)
        names = tuple(node.name for node in chain[file + 1 :])
        indices = sorted(item.callspec.indices.items()) if hasattr(item, "callspec") else []
        function = getattr(item, "originalname", item.name)
        return cls(str(item.path), names, (*names[:-1], function, *indices))
