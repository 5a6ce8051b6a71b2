"""Streams and events. Work is done when it is queued, so there is never any to wait for."""

import itertools
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch

from .state import CPU, DEVICE, device

_numbers = itertools.count(1)
_thread = threading.local()


class Event(torch.Event):  # type: ignore[misc]
    def __new__(cls, *args: Any, **options: Any) -> Self:
        return super().__new__(cls, CPU)  # type: ignore[no-any-return]

    def __init__(self, *args: Any, enable_timing: bool = False, **options: Any) -> None:
        self._is_timed = enable_timing or args[:1] == (True,)
        self._time: float | None = None

    @property
    def device(self) -> torch.device | None:
        return None if self._time is None else device.home

    @property
    def cuda_event(self) -> int:
        return id(self)

    def record(self, stream: "Stream | None" = None) -> None:
        self._time = time.perf_counter()

    def wait(self, stream: "Stream | None" = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        device.refuse_while_capturing()

    def elapsed_time(self, end: "Event") -> float:
        if not (self._is_timed and end._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end._time - self._time) * 1e3


class Stream(torch.Stream):  # type: ignore[misc]
    device = property(lambda _: device.home)
    device_index = property(lambda _: device.home.index)

    def __new__(cls, *args: Any, **options: Any) -> Self:
        return super().__new__(cls, CPU)  # type: ignore[no-any-return]

    def __init__(self, *args: Any, priority: int = 0, stream_id: Any = None, **_: Any) -> None:
        if stream_id is None:
            device.initialize()
        self.priority = priority
        self._number: int = next(_numbers) if stream_id is None else stream_id
        self._outer: list[Stream] = []

    stream_id = cuda_stream = sycl_queue = native_handle = property(lambda self: self._number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._number == other._number

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self._number

    def __repr__(self) -> str:
        return f"<torch.{DEVICE.type}.Stream device={device.home} stream_id={self._number}>"

    def __enter__(self) -> Self:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(self._outer.pop())

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return device.capture is not None

    def synchronize(self) -> None:
        device.synchronize()


DEFAULT_STREAM = Stream(stream_id=0)


def current_stream() -> Stream:
    stream: Stream = vars(_thread).get("stream", DEFAULT_STREAM)
    return stream


def set_stream(stream: Stream) -> None:
    # vLLM wraps torch.cuda.set_stream to follow the current stream, which `with` must call too.
    getattr(torch, DEVICE.type).set_stream(stream)


def make_current(stream: Stream | None) -> None:
    _thread.stream = stream or current_stream()


def use(stream: Stream | None) -> AbstractContextManager[object]:
    return nullcontext() if stream is None else stream
