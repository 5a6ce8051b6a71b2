"""What the parent hands to a child."""

import os
from typing import Any, NamedTuple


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
    group: int
    junit: tuple[str, str] | None
    random_state: tuple[Any, ...]
    reruns: tuple[int, int]
