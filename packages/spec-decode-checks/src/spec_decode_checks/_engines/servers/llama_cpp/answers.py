"""What llama.cpp's /completion answers, whole or as a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from ...._model.requests import Completion, Request, Tokens
from ...._model.scores import Scores
from ...answers import MalformedAnswer, completion_of

_REASONS = {"eos": "stop", "word": "stop", "limit": "length"}
_LONGEST_CHARACTER = 4


class _Entry(msgspec.Struct):
    id: int
    logprob: float


class _Position(_Entry):
    top_logprobs: list[_Entry] = []

    @property
    def row(self) -> dict[int, float]:
        """Without a list, the token's own value is a placeholder."""
        listed = {entry.id: entry.logprob for entry in self.top_logprobs}
        return listed and listed | {self.id: self.logprob}


class _Timings(msgspec.Struct):
    cache_n: int | None = None
    draft_n: int = 0
    draft_n_accepted: int = 0


class Part(msgspec.Struct):
    content: str
    tokens: Tokens
    tokens_predicted: int
    tokens_evaluated: int
    stop: bool
    index: int = 0
    stop_type: str | None = None
    timings: _Timings | None = None
    completion_probabilities: list[_Position] = []

    @property
    def first_row(self) -> dict[int, float]:
        return next((position.row for position in self.completion_probabilities), {})


class LostTokens(Exception):
    """A stream leaves out each token that ends inside a character."""


@dataclass
class Choice:
    """One choice of a request, over all the times that it was sent on after an EOS."""

    request: Request
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    rows: list[dict[int, float]] = field(default_factory=list)
    drafts: list[tuple[int, int]] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    ending: str = ""
    cached_tokens: int | None = None
    # It leaves out the logprobs of a stop string, and of a token that ends inside a character.
    has_gaps: bool = False
    contradictions: dict[str, str] = field(default_factory=dict)

    def add(self, parts: Sequence[Part]) -> None:
        """All that one request to the server gave."""
        if not parts or not (last := parts[-1]).stop or last.stop_type is None:
            raise MalformedAnswer("the answer has no stop_type")
        tokens = [token for part in parts for token in part.tokens]
        if self.request.stream:
            _ensure_whole(parts)
        prompt = len(self.request.prompt) + len(self.tokens)
        for name, count in (("tokens_evaluated", prompt), ("tokens_predicted", len(tokens))):
            if (given := getattr(last, name)) != count:
                self.contradictions[name] = f"{name} is {given}, and there are {count} tokens"
        if self.request.logprobs:
            self.rows += self._rows(parts)
        totals = last.timings or _Timings()
        if self.request.stream:
            self._add_steps(parts)
        elif totals.draft_n:
            drafted, accepted = self.drafts.pop() if self.drafts else (0, 0)
            self.drafts.append((drafted + totals.draft_n, accepted + totals.draft_n_accepted))
        self.cached_tokens = self.cached_tokens if self.tokens else totals.cache_n
        self.tokens += tokens
        self.text += "".join(part.content for part in parts)
        self.ending = last.stop_type

    def completion(self) -> Completion:
        top = self.request.logprobs
        return completion_of(
            Completion(
                tokens=tuple(self.tokens),
                text=self.text,
                finish_reason=_REASONS.get(self.ending, self.ending),
                logprobs=Scores.from_mappings(self.tokens, self.rows, top)
                if top and not self.is_without_logprobs
                else None,
                drafts=tuple(self.drafts),
                blocks=tuple(self.blocks) or None,
            )
        )

    @property
    def is_without_logprobs(self) -> bool:
        """An empty list is a fault, which a gap elsewhere in the answer does not excuse."""
        return self.has_gaps and all(self.rows)

    def _rows(self, parts: Sequence[Part]) -> Iterator[dict[int, float]]:
        for part in parts:
            given = part.completion_probabilities
            if [position.id for position in given] == list(part.tokens):
                yield from (position.row for position in given)
            elif self.request.stream or (part.stop_type != "word" and part.content.isascii()):
                yield from [{}] * len(part.tokens)
            else:
                self.has_gaps = True
                are_listed = all(position.row for position in given)
                yield from [{0: 0.0} if are_listed else {}] * len(part.tokens)

    def _add_steps(self, parts: Sequence[Part]) -> None:
        """The totals grow with the first token of each verification."""
        drafted = accepted = left = 0
        for part in (part for part in parts if part.tokens):
            now = part.timings or _Timings()
            if now.draft_n > drafted:
                self.drafts.append((now.draft_n - drafted, left := now.draft_n_accepted - accepted))
                drafted, accepted = now.draft_n, now.draft_n_accepted
                self.blocks.append(1)
            elif left > 0:
                self.blocks[-1] += 1
                left -= 1
            else:
                self.blocks.append(1)


def _ensure_whole(parts: Sequence[Part]) -> None:
    """Tokens that are lost in another way are a fault, which `tokens_predicted` then shows."""
    count = 0
    for part in parts:
        count += len(part.tokens)
        lost = part.tokens_predicted - count
        is_cut = part.stop and part.stop_type == "limit" and lost < _LONGEST_CHARACTER
        if lost > 0 and (is_cut or not part.content.isascii()):
            raise LostTokens
