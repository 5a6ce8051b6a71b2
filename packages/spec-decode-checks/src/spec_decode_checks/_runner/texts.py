"""All text that a verdict needs, decoded while there is a tokenizer."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from .._model.recording import OwnAnswer, ReferenceAnswer, ReferenceRecording, RequestResponse
from .._model.requests import Completion
from .._oracles.text import spans_to_decode
from .reference_engine import ReferenceEngine

_MOST_ALTERNATIVES = 3000


def add_texts(
    engine: ReferenceEngine,
    recording: ReferenceRecording,
    asked: Sequence[tuple[RequestResponse, ReferenceAnswer]],
    candidate_has_text: bool,
) -> None:
    own = [*recording.own_answers, *(a.rerun for _, a in asked if a.rerun is not None)]
    both = [(e.request, e.completion) for e, _ in asked if e.completion is not None]
    both += [(answer.request, answer.finished.completion) for answer in own]
    tokens = {token for request, answer in both for token in request.prompt + answer.tokens}
    tokens |= _alternatives(answer for _, answer in asked)
    pieces = dict(zip(tokens, engine.decode([(token,) for token in tokens]), strict=True))
    spans = list({span for _, answer in both for span in spans_to_decode(answer, pieces)})
    texts = dict(zip(spans, engine.decode(spans), strict=True))

    def readings(answer: Completion) -> tuple[str, ...]:
        return tuple(texts[span] for span in spans_to_decode(answer, pieces))

    def read(answer: OwnAnswer) -> OwnAnswer:
        return msgspec.structs.replace(answer, readings=readings(answer.finished.completion))

    recording.pieces = pieces
    recording.own_answers = list(map(read, recording.own_answers))
    for response, answer in asked:
        answer.rerun = answer.rerun and read(answer.rerun)
        if response.completion and candidate_has_text:
            answer.readings = readings(response.completion)


def _alternatives(answers: Iterable[ReferenceAnswer]) -> set[int]:
    """The tokens that the reference rates best most often: a finding may name them."""
    counts: Counter[int] = Counter()
    for answer in answers:
        scores = answer.rerun.finished.completion.logprobs if answer.rerun else answer.scores
        if scores is not None:
            counts.update(set(scores.ids[:, :2].ravel().tolist()) - {-1})
    return {token for token, _ in counts.most_common(_MOST_ALTERNATIVES)}
