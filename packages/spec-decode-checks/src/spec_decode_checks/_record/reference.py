"""The reference goes second: it measures its own noise, then answers for each trial."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

import msgspec

from .._engine import TOP, Completion, Engine, EngineInfo, Refusal, Request, Tokens
from .._errors import EngineCrash, UsageError
from .._plan.material import fitted
from .._recording import CandidateRecording, Crash, NoisePair, Opinion, ReferenceRecording, Trial
from .._scores import Scores, common_prefix, first
from .identity import ensure_same_model, identify
from .source import Progress, Source

_BATCH = 64
_NUDGES = tuple(2.0**exponent for exponent in range(-14, 3))
_MOST_PIECES = 3000


def record_reference(
    source: Source, candidate: CandidateRecording, progress: Progress
) -> ReferenceRecording:
    progress("starting the reference", 0)
    try:
        with closing(source.open()) as engine:
            identity = identify(engine, source.is_server)
            if candidate.identity is not None:
                ensure_same_model(identity, candidate.identity)
            progress("reference: noise floor", 0)
            return ReferenceRecording(
                run_id=candidate.run_id,
                arguments=source.arguments,
                identity=identity,
                noise=_noise(
                    engine, identity.info, _noise_prompts(candidate) or identity.probes, candidate
                ),
                opinions=list(_opinions(engine, candidate, progress)),
                pieces=_pieces(engine, candidate.trials),
                shared_crash=None if source.is_server else _shared_crash(engine, candidate.crashes),
            )
    except EngineCrash as crash:
        raise UsageError(
            f"the reference cannot run: {crash.summary}. Mend the model or the engine's arguments"
            f"\n{crash.traceback}".rstrip()
        ) from None


def _noise_prompts(candidate: CandidateRecording) -> list[Tokens]:
    """Some of the user's prompts, and the longest of all, where rounding has most room to grow."""
    prompts = [trial.case.request.prompt for trial in candidate.trials]
    given = [t.case.request.prompt for t in candidate.trials if t.case.check == "greedy"]
    return given[: 4 * candidate.effort.repeats] + sorted(prompts, key=len)[-1:]


def _noise(
    engine: Engine, info: EngineInfo, prompts: Sequence[Tokens], candidate: CandidateRecording
) -> list[NoisePair]:
    length = candidate.effort.greedy_tokens
    prompts = [prompt[: info.max_model_len - 16] for prompt in prompts]
    # Sampled text reaches flatter distributions than greedy text does.
    requests = [
        fitted(info, prompt, length, logprobs=TOP, temperature=number % 2)
        for number, prompt in enumerate(prompts)
    ]
    batched = _decoded(engine, requests)
    rescored = engine.score(
        [(r.prompt, t) for r, (t, _) in zip(requests, batched, strict=True)], TOP
    )
    pairs = [
        NoisePair("decoded and rescored", decoded, scores)
        for (_, decoded), scores in zip(batched, rescored, strict=True)
        if isinstance(scores, Scores)
    ]
    if not pairs:
        raise UsageError(f"the reference cannot rescore text: {rescored[0]}. Allow prompt logprobs")
    for request, (tokens, scores) in list(zip(requests, batched, strict=True))[:8:2]:
        [(alone_tokens, alone)] = _decoded(engine, [request])
        if shared := common_prefix(tokens, alone_tokens):
            pairs.append(
                NoisePair("alone and batched", first(alone, shared), first(scores, shared))
            )
    return pairs


def _decoded(engine: Engine, requests: Sequence[Request]) -> list[tuple[Tokens, Scores]]:
    results = []
    for answer in engine.generate(requests):
        if isinstance(answer, Refusal) or answer.logprobs is None:
            cause = answer.reason if isinstance(answer, Refusal) else "it returned none"
            raise UsageError(f"the reference must return {TOP} logprobs ({cause}): allow them")
        if answer.drafts:
            raise UsageError(
                "the reference speculates: start it without a speculative config, "
                "or swap the two URLs"
            )
        results.append((answer.tokens, answer.logprobs))
    return results


def _opinions(
    engine: Engine, candidate: CandidateRecording, progress: Progress
) -> Iterator[Opinion]:
    def batch_key(trial: Trial) -> tuple[str, str]:
        return trial.case.check, trial.case.request.logprobs_mode

    done = 0
    for (check, _), group in itertools.groupby(candidate.trials, batch_key):
        while batch := list(itertools.islice(group, _BATCH)):
            progress(f"reference: {check}", done / len(candidate.trials))
            opinions = [Opinion() for _ in batch]
            if check in candidate.effort.checks:
                answered = [
                    (trial, trial.answer, opinion)
                    for trial, opinion in zip(batch, opinions, strict=True)
                    if isinstance(trial.answer, Completion)
                ]
                _rescore(engine, [item for item in answered if item[0].case.rescore])
                _rerun(engine, [item for item in answered if not item[0].case.rescore])
            yield from opinions
            done += len(batch)


def _rescore(engine: Engine, items: Sequence[tuple[Trial, Completion, Opinion]]) -> None:
    # A wrong length is a finding already, and might not fit the context.
    items = [item for item in items if len(item[1].tokens) == item[0].case.request.max_tokens]
    pairs = [(trial.case.request.prompt, answer.tokens) for trial, answer, _ in items]
    for (_, _, opinion), scores in zip(
        items, engine.score(pairs, TOP) if pairs else (), strict=True
    ):
        if isinstance(scores, Refusal):
            opinion.refusal = scores.reason
        else:
            opinion.scores = scores


def _rerun(engine: Engine, items: Sequence[tuple[Trial, Completion, Opinion]]) -> None:
    requests = [trial.case.request for trial, _, _ in items]
    reruns = engine.generate(requests) if requests else ()
    for (trial, answer, opinion), rerun in zip(items, reruns, strict=True):
        if isinstance(rerun, Refusal):
            opinion.refusal = rerun.reason
        else:
            opinion.rerun = rerun
            opinion.nudge = _nudge(engine, trial.case.request, answer.tokens, rerun.tokens)


def _nudge(engine: Engine, request: Request, theirs: Tokens, ours: Tokens) -> float | None:
    """Measure the margin of a divergence under a repetition penalty.

    That penalty scales logits, whose offset logprobs do not show, so it cannot be computed.
    """
    position = common_prefix(theirs, ours)
    if request.repetition_penalty == 1 or position == min(len(theirs), len(ours)):
        return None
    token = theirs[position]
    step = msgspec.structs.replace(request, prompt=request.prompt + ours[:position], max_tokens=1)
    ladder = [msgspec.structs.replace(step, logit_bias={token: nudge}) for nudge in _NUDGES]
    for nudge, answer in zip(_NUDGES, engine.generate(ladder), strict=True):
        if isinstance(answer, Completion) and answer.tokens == (token,):
            return nudge
    return math.inf


def _shared_crash(engine: Engine, crashes: Sequence[Crash]) -> str | None:
    """Speculation is not to blame for a batch that kills the reference too. Do this last."""
    for crash in {crash.signature: crash for crash in crashes if crash.requests}.values():
        try:
            engine.generate(crash.requests)
        except EngineCrash as error:
            return msgspec.structs.replace(crash, summary=error.summary).signature
    return None


def _pieces(engine: Engine, trials: Sequence[Trial]) -> dict[int, str]:
    """The text of the commonest tokens, so that a report needs no tokenizer."""
    counts: Counter[int] = Counter()
    for trial in trials:
        if isinstance(trial.answer, Completion):
            counts.update({*trial.case.request.prompt, *trial.answer.tokens})
            if trial.answer.logprobs is not None:
                counts.update(set(trial.answer.logprobs.ids[:, :2].ravel().tolist()))
    tokens = [token for token, _ in counts.most_common(_MOST_PIECES) if token >= 0]
    return dict(zip(tokens, engine.decode([(token,) for token in tokens]), strict=True))
