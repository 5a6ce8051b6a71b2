"""A scenario against any server: each request has a thread, and the steps wait for them."""

import threading
from collections import Counter
from collections.abc import Callable
from multiprocessing.pool import AsyncResult, ThreadPool

from ..._model.requests import Request
from ..._model.scenario import Abort, Chunk, Event, Outcome, Scenario, Submit, Wait, submits

# Gets each chunk's number of tokens, and says whether the stream is still wanted.
OnChunk = Callable[[int], bool]
Ask = Callable[[int, Request, OnChunk], Outcome]


def play(scenario: Scenario, ask: Ask, concurrency: int) -> list[Event]:
    """The events are in the order in which they arrived."""
    flight = _Flight(ask)
    asked: list[AsyncResult[None]] = []
    # Daemon threads, unlike an executor's, do not hold up Ctrl-C until a hung server answers.
    with ThreadPool(max(1, min(concurrency, len(submits(scenario))))) as pool:
        for step in scenario:
            match step:
                case Submit(request):
                    asked.append(pool.apply_async(flight.ask, (len(asked), request)))
                case Wait(number, tokens):
                    flight.wait(number, tokens)
                case Abort(number):
                    flight.abort(number)
        for result in asked:
            result.get()
    return flight.events


class _Flight:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._changed = threading.Condition()
        self._tokens = Counter[int]()
        self._ended: set[int] = set()
        self._unwanted: set[int] = set()
        self.events: list[Event] = []

    def ask(self, number: int, request: Request) -> None:
        def on_chunk(size: int) -> bool:
            with self._changed:
                self.events.append(Chunk(number, size))
                self._tokens[number] += size
                self._changed.notify_all()
            return number not in self._unwanted

        try:
            self.events.append(self._ask(number, request, on_chunk))
        finally:
            with self._changed:
                self._ended.add(number)
                self._changed.notify_all()

    def wait(self, number: int, tokens: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: number in self._ended or self._tokens[number] >= tokens)

    def abort(self, number: int) -> None:
        """Its thread hangs up at the next chunk."""
        self._unwanted.add(number)
        self.wait(number, float("inf"))
