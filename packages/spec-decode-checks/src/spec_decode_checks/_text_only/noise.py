"""The reference against itself: alone and in a batch, and with its answer in the prompt."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from .._checks._factory import fitted
from .._model.recording import NoisePair, OwnAnswer
from .._model.requests import TOP, Request, Tokens
from .._oracles.text_tokens import Placed, placed, scores_of, shared
from .._runner.reference_engine import ReferenceEngine

_ROOM = 16
# Each request adds this many tokens to a cached prompt, as a verification does.
_STRIDE = 4
_ALONE_WITH_LOGPROBS = 4


def generate_twice(
    engine: ReferenceEngine, prompts: Sequence[Tokens], length: int
) -> tuple[list[OwnAnswer], list[NoisePair]]:
    context = engine.identity.info.max_model_len
    requests = [fitted(context, p[: context - _ROOM], length, logprobs=TOP) for p in prompts]
    batched = [answer for answer in engine.generate(requests) if isinstance(answer, OwnAnswer)]
    pairs, answers = list(_prefilled(engine, batched)), list(batched)
    # Without logprobs, only another text shows that there is noise at all.
    for answer in batched[: _ALONE_WITH_LOGPROBS if pairs else None]:
        [alone] = engine.generate([answer.request])
        if isinstance(alone, OwnAnswer):
            answers.append(alone)
            one, other = placed(alone.finished), placed(answer.finished)
            if count := shared(one, other):
                scores = scores_of(one[:count]), scores_of(other[:count])
                pairs.append(NoisePair("alone and batched", *scores))
    return answers, pairs


def _prefilled(engine: ReferenceEngine, answers: Sequence[OwnAnswer]) -> Iterator[NoisePair]:
    pieces = {number: placed(answer.finished) for number, answer in enumerate(answers)}
    both: defaultdict[int, list[tuple[Placed, Placed]]] = defaultdict(list)
    for index in range(1, max(map(len, pieces.values()), default=0), _STRIDE):
        pieces = {number: some for number, some in pieces.items() if index < len(some)}
        requests = [_from(answers[number], some[index]) for number, some in pieces.items()]
        for number, again in zip([*pieces], engine.generate(requests), strict=True):
            decoded = pieces[number][index]
            if not isinstance(again, OwnAnswer) or _is_cut_otherwise(answers[number], again, index):
                del pieces[number]
            elif shared([decoded], first := placed(again.finished)):
                is_counted = _prompt_length(again) is not None
                both[number] += [(decoded, first[0])] * (is_counted or decoded.piece.text[0] == " ")
    for some in filter(None, both.values()):
        yield NoisePair("decoded and prefilled", *map(scores_of, zip(*some, strict=True)))


def _from(answer: OwnAnswer, piece: Placed) -> Request:
    said = answer.finished.completion.tokens[: piece.start]
    return replace(answer.request, prompt=answer.request.prompt + said, max_tokens=1)


def _is_cut_otherwise(answer: OwnAnswer, again: OwnAnswer, added: int) -> bool:
    """Text that the model wrote can be other tokens when it is read."""
    before, after = _prompt_length(answer), _prompt_length(again)
    return before is not None and after != before + added


def _prompt_length(answer: OwnAnswer) -> int | None:
    tokenized = answer.finished.tokenized
    return tokenized.prompt_length if tokenized else None
