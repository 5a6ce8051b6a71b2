"""What the checks know of a request's parameter. Each field of `Request` has such a row."""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Boundary(NamedTuple):
    """One expected token, and what precedes it."""

    earlier: tuple[int, ...]
    token: int
    earlier_text: str
    text: str
    pair_text: str  # of the token before it and itself
    prompt: tuple[int, ...]
    previous_text: str

    @property
    def is_new(self) -> bool:
        return self.token not in self.earlier

    def new_texts(self) -> list[str]:
        texts = dict.fromkeys((self.text, self.pair_text))
        return [t for t in texts if t.strip() and t.isascii() and t not in self.earlier_text]

    def new_text(self, if_blank: str) -> tuple[str]:
        return (next(iter(self.new_texts()), self.text if self.text.strip() else if_blank),)

    def other_tokens(self) -> tuple[int, ...]:
        return tuple(sorted({*self.earlier, *self.prompt} - {self.token}))

    def likely_tokens(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys((self.token, *self.earlier[-2:], *self.prompt[-3:])))

    def grammar_without_it(self) -> str:
        """One that no other parameter can leave without a token."""
        letter = ord(next(iter(re.findall("[b-yB-Y1-8]", self.text)), "e"))
        return rf"[\n -{chr(letter - 1)}{chr(letter + 1)}-~]*"


class Parameter(NamedTuple):
    """With only `values`, it is sent to vLLM by its name, paired, explored and shrunk."""

    values: tuple[Any, ...] = ()  # `explore` draws one, and `parameter-pairs` takes the first
    at: Callable[[Boundary], object] | None = None  # or the value that takes effect at a token
    # A ban is aimed at the output under the other parameters, and an ending at that under bans.
    stage: Literal["general", "ban", "ending"] = "general"
    # On the logits. "known": logits_processing.py works it out from logprobs alone.
    effect: Literal["none", "known", "opaque"] = "opaque"
    needs_sampling: bool = False
    brings: tuple[str, ...] = ()  # the parameters without which it does nothing
    # The least that takes it: OpenAI's protocol, any `Engine`, vLLM, and its offline `LLM` alone.
    # Other servers list their own.
    taken_by: Literal["openai", "engine", "vllm", "llm"] = "vllm"
    check: str = "parameter-pairs"  # `explore` uses it unless this check is left out
    chance: float = 0.1  # that `explore` adds it to a request
    words: str = ""  # in a finding's conditions, if not its name

    def value_at(self, boundary: Boundary, turn: int = 0) -> object:
        return self.at(boundary) if self.at else self.values[turn % len(self.values)]
