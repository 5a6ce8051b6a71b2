"""All sampled tokens of a run, weighed against the logprobs that they should follow."""

from collections.abc import Iterator, Sequence

from .._model.scores import Scores
from .._model.side import EngineInfo
from .evidence import Evidence
from .gaps import own_scores
from .judgement import Judgement
from .problems import Problem, Standard


class SampledTokens:
    def __init__(
        self, judgements: Sequence[Judgement], info: EngineInfo, standard: Standard
    ) -> None:
        """Each judgement gains the problems that its tokens show."""
        self._standard = standard
        # Tokens that came with logprobs are weighed against those, which no noise separates from
        # the draw, while the logprobs are held to the reference's. The rest pay for the noise.
        self.reported = Evidence(info)
        self.unreported = Evidence(info)
        for number, judgement in enumerate(judgements):
            for problem in self._weigh(number, judgement):
                judgement.note(problem)
        for evidence in (self.reported, self.unreported):
            if evidence.alarm_at is not None:
                symptom, number = evidence.strongest()
                strength = int(max(log10 for _, log10 in evidence.history))
                message = f"{symptom} (p < 1e-{strength}, plain after {evidence.alarm_at:,} tokens)"
                judgements[number].note(Problem("wrong distribution", None, message))
                break

    def _weigh(self, number: int, judgement: Judgement) -> Iterator[Problem]:
        request, answer = judgement.exchange.request, judgement.exchange.completion
        if answer is None or request.temperature == 0:
            return
        own = own_scores(answer) if request.logprobs_mode == "raw_logprobs" else None
        reference, noise = judgement.reference.scores, self._standard.noise
        if own is not None and not _says_more(reference, own, noise.is_coarse):
            forbidden = self.reported.add(request, answer.tokens, own, label=number)
        elif reference is not None and noise.is_known:
            own = None
            forbidden = self.unreported.add(
                request, answer.tokens, reference, noise.tolerance, number
            )
        else:
            return
        for position in forbidden[:1].tolist():
            message = f"{self._standard.name(answer.tokens[position])} lies outside top-k or top-p"
            yield Problem("forbidden token", position, message, may_be_spike=own is None)


def _says_more(reference: Scores | None, own: Scores, is_coarse: bool) -> bool:
    """Under coarse noise, a short list that is exact is worth more than a long one that is not."""
    lists_more = reference is not None and reference.ids.shape[1] > own.ids.shape[1]
    return lists_more and not (is_coarse and own.ids.shape[1] > 1)
