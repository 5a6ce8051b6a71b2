"""All sampled tokens of a run, weighed against the logprobs that they should follow."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._model.kinds import Kind
from .._model.requests import UNMODELLED, Completion, fields_set, is_pinned
from .._model.scores import Scores
from .._model.side import EngineInfo
from . import repeats
from .choices import Independence
from .draws import Draws, draws_of
from .evidence import Evidence
from .gaps import own_scores
from .judgement import Judgement
from .problems import Problem, Standard
from .shaping import modelled_in


class SampledTokens:
    def __init__(
        self, judgements: Sequence[Judgement], info: EngineInfo, standard: Standard
    ) -> None:
        """Each judgement gains the problems that its tokens show."""
        self._info = info
        self._standard = standard
        # Tokens that came with logprobs are weighed against those, which no noise separates from
        # the draw, while the logprobs are held to the reference's. The rest pay for the noise.
        self.reported = Evidence(info)
        self.unreported = Evidence(info)
        self.choices = Independence()
        self._repeats = repeats.Repeats()
        self._choice_before: tuple[Draws, Completion] | None = None
        for number, judgement in enumerate(judgements):
            for problem in self._weigh(number, judgement):
                judgement.note(problem)
        self.contexts = self._repeats.contexts()
        if blamed := self._lost_bet(judgements) or self._wrong_context(judgements):
            elsewhere = blamed[0].exchange.check != "sampling"
            blamed[0].note(blamed[1]._replace(needs_whole_run=elsewhere))
        if symptom := self.choices.symptom():
            second = next(j for j in judgements if j.exchange.choice and _is_drawn(j))
            second.note(Problem(Kind.DEPENDENT_CHOICES, None, symptom))

    def _weigh(self, number: int, judgement: Judgement) -> Iterator[Problem]:
        request, answer = judgement.exchange.request, judgement.exchange.completion
        before, self._choice_before = self._choice_before, None
        if answer is None or not _is_drawn(judgement):
            return
        own = own_scores(answer) if request.logprobs_mode == "raw_logprobs" else None
        reference, noise = judgement.reference.scores, self._standard.noise
        if own is not None and not _says_more(reference, own, noise.is_coarse):
            if self._repeats.add(request, answer.tokens, own):
                judgement.is_weighed = True
                return
            evidence, scores, error = self.reported, own, 0.0
        elif reference is not None and noise.is_known:
            evidence, scores, error = self.unreported, reference, noise.tolerance
        else:
            return
        judgement.is_weighed = True
        for position in evidence.add(request, answer.tokens, scores, error, number)[:1].tolist():
            token = self._standard.name(answer.tokens[position])
            by = "what its parameters allow" if modelled_in(request) else "top-k or top-p"
            yield Problem(
                Kind.FORBIDDEN_TOKEN, position, f"{token} lies outside {by}", scores is not own
            )
        if request.n > 1:
            draws = draws_of(request, answer.tokens, scores, error, self._info.vocabulary_size)
            if before is not None and judgement.exchange.choice:
                self.choices.add(draws, before[0], np.array(before[1].tokens))
            self._choice_before = draws, answer

    def _lost_bet(self, judgements: Sequence[Judgement]) -> tuple[Judgement, Problem] | None:
        for evidence in (self.reported, self.unreported):
            if evidence.alarm_at is not None:
                symptom, number = evidence.strongest()
                strength = int(max(log10 for _, log10 in evidence.history))
                message = f"{symptom} (p < 1e-{strength}, plain after {evidence.alarm_at:,} tokens)"
                bias = evidence.draft_bias()
                return judgements[number], Problem(
                    Kind.WRONG_DISTRIBUTION, None, message, variant=bias
                )
        return None

    def _wrong_context(self, judgements: Sequence[Judgement]) -> tuple[Judgement, Problem] | None:
        if (evidence := repeats.log_evidence(self.contexts)) < math.log(repeats.ALARM):
            return None
        worst = max(self.contexts, key=lambda context: context.log_odds)
        position = len(worst.earlier)
        message = (
            f"in {worst.draws:,} draws at one context, {self._standard.name(worst.token)} came "
            f"{worst.observed:,} times where {worst.expected:,.0f} were expected "
            f"(p < 1e-{int(evidence / math.log(10))})"
        )
        judgement = next(
            j
            for j in judgements
            if (repeats.alike(j.exchange.request), j.exchange.tokens[:position])
            == (worst.request, worst.earlier)
        )
        return judgement, Problem(Kind.WRONG_DISTRIBUTION, position, message)


def _is_drawn(judgement: Judgement) -> bool:
    """A parameter counts only once the reference has shown that it means the same by it."""
    request = judgement.exchange.request
    is_understood = judgement.reference.scores is not None or not modelled_in(request)
    return is_understood and not is_pinned(request) and not fields_set(request) & UNMODELLED


def _says_more(reference: Scores | None, own: Scores, is_coarse: bool) -> bool:
    """Under coarse noise, a short list that is exact is worth more than a long one that is not."""
    lists_more = reference is not None and reference.ids.shape[1] > own.ids.shape[1]
    return lists_more and not (is_coarse and own.ids.shape[1] > 1)
