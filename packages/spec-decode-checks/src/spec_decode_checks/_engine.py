"""The interface between the checks and an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import msgspec

from ._scores import Scores

Tokens = tuple[int, ...]
Prompt = str | list[dict[str, str]]
LogprobsMode = Literal["raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"]

# vLLM's default `max_logprobs`.
TOP = 20


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One generation. The fields mean what vLLM's sampling parameters of the same name mean."""

    prompt: Tokens
    max_tokens: int | None  # None: until the context is full
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    logprobs: int | None = None
    logprobs_mode: LogprobsMode = "raw_logprobs"
    ignore_eos: bool = False
    min_tokens: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: Tokens | None = None
    bad_words: tuple[str, ...] = ()
    stop_token_ids: Tokens = ()
    stop: tuple[str, ...] = ()
    regex: str | None = None


class Completion(msgspec.Struct, frozen=True, kw_only=True, tag="completion"):
    """An engine's answer. `tokens` ends with the stop token or EOS, if one ended it."""

    tokens: Tokens
    finish_reason: str  # "stop" or "length"
    text: str = ""
    logprobs: Scores | None = None
    drafts: tuple[tuple[int, int], ...] = ()  # (drafted, accepted) for each verification
    blocks: tuple[int, ...] | None = None  # how many tokens each step emitted, if known


class Refusal(msgspec.Struct, frozen=True, tag="refusal"):
    """The engine openly declined a request."""

    reason: str


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What the checks need to know to aim their requests."""

    name: str  # with its version
    model: str
    max_model_len: int
    draft_length: int | None = None
    lookup_range: tuple[int, int] | None = None  # shortest and longest n-gram that is looked up
    # As in vLLM's V2 runner: the latest match counts, and the last token fills up a short draft.
    lookup_pads: bool = False


class TokenBudget(msgspec.Struct, frozen=True, kw_only=True):
    scheduler_tokens: int
    runner_tokens: int
    max_sequences: int
    peak_verified: int  # the fullest step with drafts, without its prefills


class Engine(ABC):
    """Subclass this to check another engine.

    It is built in a process of its own, as `cls(model, speculative_config, **engine_kwargs)`,
    where the reference's `speculative_config` is None. Raise `UsageError` for bad arguments. Any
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

    def _token_budget(self) -> TokenBudget | None:
        return None

    def _profile_run(self) -> None:
        raise NotImplementedError
