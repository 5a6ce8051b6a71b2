"""One request's outputs from vLLM's `LLMEngine`, gathered step by step."""

from dataclasses import dataclass, field
from typing import Any

from ...._model.requests import Completion, Request, Tokens, unscored
from ...._model.scenario import Finished, Malformed, Outcome
from ...._model.scores import Scores
from ...answers import MalformedAnswer, choices_of, uneven_chunk
from .params import verified_steps


@dataclass
class _Choice:
    # Each of a stream's outputs is a part. Otherwise the latest holds everything.
    parts: list[Any] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    length: int = 0


class Answer:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._choices: dict[int, _Choice] = {}
        self._prompt_logprobs: Any = None
        self._contradictions: dict[str, str] = {}

    @property
    def length(self) -> int:
        return max((choice.length for choice in self._choices.values()), default=0)

    def take(self, result: Any) -> int:
        """Return how many tokens are new."""
        self._prompt_logprobs = result.prompt_logprobs or self._prompt_logprobs
        total = 0
        for output in result.outputs:
            choice, new = self._choices.setdefault(output.index, _Choice()), len(output.token_ids)
            if self.request.stream:
                choice.parts.append(output)
                self._contradictions |= uneven_chunk(self.request, new, len(output.logprobs or ()))
            else:
                choice.parts, new = [output], new - choice.length
            choice.blocks += [new] if new > 0 else []
            choice.length += new
            total += new
        return total

    def outcome(self, number: int) -> Outcome:
        prompt, top = self.request.prompt, self.request.prompt_logprobs
        try:
            answers = [self._completion(self._choices[n]) for n in sorted(self._choices)]
            first, *others = choices_of(self.request, answers)
            scores = None
            if top and self._prompt_logprobs is not None:
                skip = unscored(self.request)
                scores = flat_scores(prompt[skip:], [self._prompt_logprobs], top, skip)
        except MalformedAnswer as error:
            return Malformed(number, str(error))
        return Finished(number, first, self._contradictions, tuple(others), scores)

    def _completion(self, choice: _Choice) -> Completion:
        parts, last, top = choice.parts, choice.parts[-1], self.request.logprobs
        tokens = tuple(token for part in parts for token in part.token_ids)
        logprobs = [part.logprobs for part in parts if part.logprobs is not None]
        metrics = getattr(last, "spec_decode_metrics", None)
        return Completion(
            tokens=tokens,
            text="".join(part.text for part in parts),
            finish_reason=last.finish_reason,
            logprobs=flat_scores(tokens, logprobs, top) if top and logprobs else None,
            drafts=verified_steps(lambda name: getattr(metrics, name, None)),
            blocks=tuple(choice.blocks),
        )


def flat_scores(tokens: Tokens, parts: list[Any], top: int, skip: int = 0) -> Scores:
    """In vLLM's flat logprobs, each position starts with the emitted token and its rank."""
    rows, ranks = [], []
    try:
        for flat in parts:
            for a, b in zip(flat.start_indices[skip:], flat.end_indices[skip:], strict=True):
                rows.append(dict(zip(flat.token_ids[a:b], flat.logprobs[a:b], strict=True)))
                ranks.append(flat.ranks[a] if b > a else 0)
        return Scores.from_mappings(tokens, rows, top, ranks)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise MalformedAnswer(f"the logprobs cannot be read: {error}") from None
