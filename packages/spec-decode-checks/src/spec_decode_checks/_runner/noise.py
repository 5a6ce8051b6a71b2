"""Setting the reference against itself: decoded and rescored, and alone and in a batch."""

import random
from collections.abc import Callable, Iterator, Sequence

import msgspec

from .._checks._factory import fitted
from .._model.recording import (
    CandidateRecording,
    NoisePair,
    OwnAnswer,
    ReferenceRecording,
    responses,
)
from .._model.requests import TOP, Tokens
from .._model.scores import Scores, common_prefix, first
from .._model.workload import Progress
from .._oracles.gaps import own_scores
from .._oracles.noise import measure
from .._oracles.request_result import Judge
from .._oracles.run_result import judge_each, needs_more_noise
from .reference_engine import ReferenceEngine

_ROOM = 16
_BATCH = 64
_LONGEST_PROMPT = 1024
SampleNoise = Callable[
    [ReferenceEngine, Sequence[Tokens], int], tuple[list[OwnAnswer], list[NoisePair]]
]


def measure_noise(
    engine: ReferenceEngine,
    recording: ReferenceRecording,
    prompts: Sequence[Tokens],
    length: int,
    sample: SampleNoise,
) -> None:
    # Both a greedy request and a sampled one, however few prompts there are.
    prompts = prompts if len(prompts) > 1 else engine.identity.probes
    recording.own_answers, recording.noise = sample(engine, prompts, length)
    if not engine.identity.capabilities.is_text_only:
        recording.noise += _alone_and_batched(engine, recording.own_answers)


def settle_spikes(
    engine: ReferenceEngine,
    recording: ReferenceRecording,
    candidate: CandidateRecording,
    sample: SampleNoise,
    judge: type[Judge],
    progress: Progress,
) -> None:
    """A spike says little until the reference has had as many chances to show one."""
    chance, length = random.Random(candidate.workload.seed), candidate.workload.greedy_tokens
    asked = responses(*(e for e in candidate.scenario_runs if e.check in candidate.workload.checks))
    answered = [e for e in asked if e.completion and not e.request.chat]
    # A token beyond the vocabulary would crash the reference, and settles the verdict anyway.
    answered = answered if recording.unknown_token is None else []

    def some_prompt() -> Tokens:
        response = chance.choice(answered)
        said = response.tokens[: chance.randint(0, len(response.tokens))]
        return (response.request.prompt + said)[-_LONGEST_PROMPT:]

    measured = 0
    while answered and len(recording.noise) > measured:
        noise, measured = measure(recording.noise), len(recording.noise)
        if not needs_more_noise(judge_each(recording, candidate, noise, judge), noise):
            return
        progress("reference: more noise, to judge rare spikes", 1)
        for _ in range(measured // _BATCH + 1):
            prompts = [some_prompt() for _ in range(_BATCH)]
            recording.noise += sample(engine, prompts, length)[1]


def decode_twice(
    engine: ReferenceEngine, prompts: Sequence[Tokens], length: int
) -> tuple[list[OwnAnswer], list[NoisePair]]:
    context = engine.identity.info.max_model_len
    # Sampled text reaches flatter distributions than greedy text does.
    requests = [
        fitted(context, prompt[: context - _ROOM], length, logprobs=TOP, temperature=n % 2)
        for n, prompt in enumerate(prompts)
    ]
    served = [answer for answer in engine.generate(requests) if isinstance(answer, OwnAnswer)]
    answers = [a for a in served if len(a.finished.completion.tokens) == a.request.max_tokens]
    rescored = engine.rescore([(a.request.prompt, a.finished.completion.tokens) for a in answers])
    pairs = []
    for answer, scores in zip(answers, rescored, strict=True):
        if isinstance(scores, Scores):
            decoded = _logprobs(answer)
            if decoded is None and answer.request.temperature == 0:
                # All that shows is that each token was the best when it was decoded.
                decoded = msgspec.structs.replace(scores, chosen=scores.values[:, 0])
            if decoded is not None:
                pairs.append(NoisePair("decoded and rescored", decoded, scores))
    return served, pairs


def _alone_and_batched(
    engine: ReferenceEngine, batched: Sequence[OwnAnswer]
) -> Iterator[NoisePair]:
    for answer in [a for a in batched if a.request.temperature == 0][:4]:
        [alone] = engine.generate([answer.request])
        if isinstance(alone, OwnAnswer):
            one, other = _logprobs(alone), _logprobs(answer)
            tokens = (a.finished.completion.tokens for a in (alone, answer))
            if one and other and (shared := common_prefix(*tokens)):
                yield NoisePair("alone and batched", first(one, shared), first(other, shared))


def _logprobs(answer: OwnAnswer) -> Scores | None:
    return own_scores(answer.finished.completion)
