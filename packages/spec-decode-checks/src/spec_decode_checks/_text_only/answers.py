"""The reference runs every request itself, and says how far behind another choice is."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from .._checks._check import Check
from .._model.recording import OwnAnswer
from .._model.requests import Refusal, Request
from .._model.scenario import Finished
from .._model.scores import common_prefix
from .._model.text_only import Odds
from .._model.workload import Progress
from .._oracles.noise import measure
from .._oracles.text_tokens import odds_in, penalised, picks_its_best
from .._runner.answers import Answers, Pending
from .draws import Draws
from .judge import NEAR_TIE, PLAIN_MARGIN, is_another_choice

_LEAST_TOP = 5
# Each takes hundreds of draws, and a few settle the verdict.
_MOST_UNEXPLAINED = 12


class TextAnswers(Answers):
    def fill(self, items: Sequence[Pending], progress: Progress) -> None:
        engine, recording = self._engine, self._recording
        self._draws = Draws(engine)
        self._has_no_penalty = all(picks_its_best(own.finished) for own in recording.own_answers)
        flip = 2 * measure(recording.noise).tolerance
        self._near, self._far = (flip, flip) if recording.noise else (NEAR_TIE, PLAIN_MARGIN)
        self._has_usual_penalties = False
        self._drawn: dict[object, Odds] = {}
        super().fill(items, progress)

    def _take_up(
        self, check: Check, answered: Sequence[Pending], doubtful: Sequence[Pending]
    ) -> None:
        greedy = [item for item in answered if not item[0].request.temperature] + [*doubtful]
        sampled = [item for item in answered if item[0].request.temperature]
        asked = [
            replace(e.request, seed=None, logprobs=max(e.request.logprobs or 0, _LEAST_TOP))
            for e, _ in greedy
        ]
        given = self._generated(asked) + self._engine.draw([e.request for e, _ in sampled])
        self._has_usual_penalties = all(
            picks_its_best(penalised(own.request, own.finished))
            for own in given[: len(asked)]
            if isinstance(own, OwnAnswer)
        )
        for (response, answer), own in zip([*greedy, *sampled], given, strict=True):
            if isinstance(own, Refusal):
                answer.limit = own.reason
                continue
            answer.rerun, candidate = own, response.outcome
            if response.request.temperature or not isinstance(candidate, Finished):
                continue
            if is_another_choice(candidate, own.finished):
                answer.odds = self._odds(response.request, candidate, own)

    def _odds(self, request: Request, candidate: Finished, own: OwnAnswer) -> Odds | None:
        penalties = request.presence_penalty, request.frequency_penalty
        odds = self._by_logprobs(request, candidate, own.finished)
        if odds is not None and self._is_settled(odds):
            return odds
        answers = candidate.completion, own.finished.completion
        end = common_prefix(answers[0].tokens, answers[1].tokens) + 1
        key = (request.prompt, penalties, *(answer.text[:end] for answer in answers))
        unexplained = sum(known.likely > self._near for known in self._drawn.values())
        if key not in self._drawn and unexplained < _MOST_UNEXPLAINED:
            self._drawn[key] = Odds(0, math.inf)
            for surer in self._draws.odds(request, *answers):
                self._drawn[key] = surer
                if self._is_settled(surer):
                    break
        return self._drawn.get(key, odds)

    def _by_logprobs(self, request: Request, candidate: Finished, own: Finished) -> Odds | None:
        if not (request.presence_penalty or request.frequency_penalty):
            return odds_in(request, candidate, own) if self._has_no_penalty else None
        if not self._has_usual_penalties:
            return None
        odds = odds_in(request, penalised(request, candidate), penalised(request, own))
        # The penalties of tokens that are not listed are unknown, so the lists bound nothing.
        return odds if odds is None or odds.least == math.inf else Odds(0, odds.likely)

    def _is_settled(self, odds: Odds) -> bool:
        return odds.likely <= self._near or odds.least > self._far
