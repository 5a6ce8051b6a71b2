"""All sampled tokens of a run, weighed against the logprobs that they should follow."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._model.kinds import Kind
from .._model.requests import (
    Completion,
    constraints_of,
    is_deterministic,
    weighed_mode,
)
from .._model.scores import Scores
from .._model.side import EngineInfo
from . import repeats
from .choices import Independence
from .draws import Draws, draws_of
from .e_value import EValue
from .gaps import own_scores
from .logits_processing import modelled_in
from .mismatches import Mismatch, Tolerances
from .request_result import RequestResult
from .seeds import first_draws


class SampledTokens:
    def __init__(
        self, results: Sequence[RequestResult], info: EngineInfo, tolerances: Tolerances
    ) -> None:
        """Each result gains the problems that its tokens show."""
        self._info, results = info, first_draws(results)
        self._tolerances = tolerances
        # Tokens that came with logprobs are weighed against those, which no noise separates from
        # the draw, while the logprobs are held to the reference's. The rest pay for the noise.
        self.reported = EValue(info)
        self.unreported = EValue(info)
        self.choices = Independence()
        self._repeats = repeats.Repeats()
        self._choice_before: tuple[Draws, Completion] | None = None
        for number, result in enumerate(results):
            for mismatch in self._weigh(number, result):
                result.note(mismatch)
        self.contexts = self._repeats.contexts()
        if blamed := self._rejected_sampler(results) or self._wrong_context(results):
            result, mismatch = blamed
            names = " ".join(constraints_of(result.response.request))
            elsewhere = not result.response.check.endswith("sampling")
            result.note(
                mismatch._replace(needs_whole_run=elsewhere, variant=names or mismatch.variant)
            )
        if symptom := self.choices.symptom():
            second = next(r for r in results if r.response.choice and _is_drawn(r))
            second.note(Mismatch(Kind.DEPENDENT_CHOICES, None, symptom))

    def _weigh(self, number: int, result: RequestResult) -> Iterator[Mismatch]:
        request, answer = result.response.request, result.response.completion
        before, self._choice_before = self._choice_before, None
        if answer is None or not _is_drawn(result):
            return
        own = own_scores(answer) if request.logprobs_mode == weighed_mode(request) else None
        reference, noise = result.reference.scores, self._tolerances.noise
        if own is not None and not _says_more(reference, own, noise.is_coarse):
            if self._repeats.add(request, answer.tokens, own):
                result.is_weighed = True
                return
            e_value, scores, error = self.reported, own, 0.0
        elif reference is not None and noise.is_known and not constraints_of(request):
            e_value, scores, error = self.unreported, reference, noise.tolerance
        else:
            return
        result.is_weighed = True
        for position in e_value.add(request, answer.tokens, scores, error, number)[:1].tolist():
            token = self._tolerances.name(answer.tokens[position])
            is_processed = modelled_in(request) or constraints_of(request)
            by = "what its parameters allow" if is_processed else "top-k or top-p"
            yield Mismatch(
                Kind.FORBIDDEN_TOKEN, position, f"{token} lies outside {by}", scores is not own
            )
        if request.n > 1:
            draws = draws_of(request, answer.tokens, scores, error, self._info.vocabulary_size)
            if before is not None and result.response.choice:
                self.choices.add(draws, before[0], np.array(before[1].tokens))
            self._choice_before = draws, answer

    def _rejected_sampler(
        self, results: Sequence[RequestResult]
    ) -> tuple[RequestResult, Mismatch] | None:
        for e_value in (self.reported, self.unreported):
            if e_value.alarm_at is not None:
                symptom, number = e_value.strongest()
                strength = int(max(log10 for _, log10 in e_value.history))
                message = f"{symptom} (p < 1e-{strength}, plain after {e_value.alarm_at:,} tokens)"
                bias = e_value.draft_bias()
                return results[number], Mismatch(
                    Kind.WRONG_DISTRIBUTION, None, message, variant=bias
                )
        return None

    def _wrong_context(
        self, results: Sequence[RequestResult]
    ) -> tuple[RequestResult, Mismatch] | None:
        if (e_value := repeats.log_e_value(self.contexts)) < math.log(repeats.ALARM):
            return None
        worst = max(self.contexts, key=lambda context: context.log_odds)
        position = len(worst.earlier)
        message = (
            f"in {worst.draws:,} draws at one context, {self._tolerances.name(worst.token)} came "
            f"{worst.observed:,} times where {worst.expected:,.0f} were expected "
            f"(p < 1e-{int(e_value / math.log(10))})"
        )
        result = next(
            r
            for r in results
            if (repeats.alike(r.response.request), r.response.tokens[:position])
            == (worst.request, worst.earlier)
        )
        return result, Mismatch(Kind.WRONG_DISTRIBUTION, position, message)


def _is_drawn(result: RequestResult) -> bool:
    """A parameter counts only once the reference has shown that it means the same by it."""
    request = result.response.request
    if constraints_of(request):
        return request.logprobs_mode == weighed_mode(request)
    is_understood = result.reference.scores is not None or not modelled_in(request)
    return is_understood and not is_deterministic(request)


def _says_more(reference: Scores | None, own: Scores, is_coarse: bool) -> bool:
    """Under coarse noise, a short list that is exact is worth more than a long one that is not."""
    lists_more = reference is not None and reference.ids.shape[1] > own.ids.shape[1]
    return lists_more and not (is_coarse and own.ids.shape[1] > 1)
