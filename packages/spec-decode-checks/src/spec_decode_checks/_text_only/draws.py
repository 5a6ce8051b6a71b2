"""The reference's own draws, which stand in for the logprobs that it does not give."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from .._model.recording import OwnAnswer
from .._model.requests import Completion, Request
from .._model.scores import common_prefix
from .._model.text_only import Odds, as_tokens
from .._runner.reference_engine import ReferenceEngine

# Temperatures and draws. The first shows a near tie, and the last a margin of nats.
_ROUNDS = ((0.1, 48), (0.25, 48), (0.6, 192))
_FEWEST_FOR_AN_ESTIMATE = 4
# The root of a count is within this of its mean's, but once in some thousands.
_ROOT_ERROR = 1.75


class Draws:
    def __init__(self, engine: ReferenceEngine) -> None:
        self._engine = engine

    def odds(
        self, request: Request, candidate: Completion, reference: Completion
    ) -> Iterator[Odds]:
        """Ever surer. A margin of m makes one text exp(m / temperature) times as frequent."""
        position = common_prefix(candidate.tokens, reference.tokens)
        request, start = self._shortened(request, candidate, reference, position)
        wanted = [answer.text[start : position + 1] for answer in (candidate, reference)]
        least = 0.0
        for temperature, count in _ROUNDS:
            drawn = self._engine.draw([replace(request, temperature=temperature, seed=0)] * count)
            texts = [a.finished.completion.text for a in drawn if isinstance(a, OwnAnswer)]
            rare, usual = (sum(t[: position + 1 - start] == w for t in texts) for w in wanted)
            low, high = math.sqrt(usual) - _ROOT_ERROR, math.sqrt(rare + 1) + _ROOT_ERROR
            least = max(least, 2 * temperature * math.log(max(low / high, 1)))
            is_estimate = rare >= _FEWEST_FOR_AN_ESTIMATE
            likely = temperature * math.log(max(usual / rare, 1)) if is_estimate else math.inf
            yield Odds(least, max(likely, least))

    def _shortened(
        self, request: Request, candidate: Completion, reference: Completion, position: int
    ) -> tuple[Request, int]:
        """With the text that both share in its prompt, if the reference then goes on as before."""
        request = replace(request, logprobs=None, stream=False)
        if any(
            len(a.text) == position and a.finish_reason == "length" for a in (candidate, reference)
        ):
            return request, 0

        def starting_at(start: int) -> Request:
            most = (
                len(reference.text[start : position + 1].encode()) + len("".join(request.stop)) + 1
            )
            prompt = request.prompt + as_tokens(reference.text[:start])
            return replace(request, prompt=prompt, max_tokens=min(request.max_tokens or most, most))

        # A word begins a token, and a penalty would not count the prompt.
        start = reference.text.rfind(" ", 0, position)
        if start > 0 and not (request.presence_penalty or request.frequency_penalty):
            [again] = self._engine.generate([starting_at(start)])
            said = again.finished.completion.text if isinstance(again, OwnAnswer) else None
            if (
                said is not None
                and said[: position + 1 - start] == reference.text[start : position + 1]
            ):
                return starting_at(start), start
        return starting_at(0), 0
