"""The public interface for another engine, and the one that the runner uses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from .._model.requests import Chat, Completion, Prompt, Refusal, Request, Tokens
from .._model.scenario import Scenario, Trace
from .._model.scores import Scores
from .._model.side import Description, EngineInfo


class Engine(ABC):
    """Subclass this to check another engine.

    It is built in a process of its own, as `cls(model, speculative_config, **engine_kwargs)`,
    with None for a side that does not speculate. Raise `UsageError` for bad arguments. Any
    other exception counts as a crash.
    """

    @abstractmethod
    def info(self) -> EngineInfo:
        """Describe the engine."""

    @abstractmethod
    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        """Encode each text, or each list of chat messages ready for the assistant's turn."""

    @abstractmethod
    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        """Return each span's text."""

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> list[Completion | Refusal]:
        """Run the requests as one batch, in order. They share a `logprobs_mode`."""

    @abstractmethod
    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        """Return the raw logprobs of each (prompt, continuation) pair's continuation."""

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the end of the process would not."""


class Driver(ABC):
    """An engine that runs whole scenarios. All but `run` mean what they mean in `Engine`."""

    # Each imports more of the engine, ahead of its boots, and returns the type of its device.
    imports: ClassVar[Sequence[Callable[[], str]]] = ()

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]: ...

    @abstractmethod
    def decode(self, spans: Sequence[Tokens]) -> list[str]: ...

    @abstractmethod
    def run(self, scenario: Scenario) -> Trace:
        """Its requests share a `logprobs_mode`."""

    @abstractmethod
    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]: ...

    @abstractmethod
    def close(self) -> None: ...
