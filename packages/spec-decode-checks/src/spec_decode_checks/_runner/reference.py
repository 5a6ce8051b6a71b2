"""The reference goes second: it measures its own noise, then takes up each of the answers."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing

from .._checks import REGISTRY
from .._checks.greedy import GREEDY
from .._engines.launch import Launcher
from .._model.errors import EngineCrash, UsageError
from .._model.recording import (
    CandidateRecording,
    Exchange,
    OwnAnswer,
    ReferenceAnswer,
    ReferenceRecording,
    exchanges,
)
from .._model.requests import Refusal, token_limit
from .._model.scenario import crash_in, submits
from .._oracles.refusals import Served
from .._oracles.rerun import needs_nudge
from .identity import ensure_same_model, recorded_side
from .noise import measure_noise, settle_spikes
from .nudge import nudge
from .progress import Progress
from .reference_engine import ReferenceEngine, with_logprobs
from .texts import add_texts

_BATCH = 64
_RERUN_TOP = 10

_Pending = tuple[Exchange, ReferenceAnswer]


def record_reference(
    launcher: Launcher, candidate: CandidateRecording, progress: Progress
) -> ReferenceRecording:
    progress("starting the reference", 0)
    try:
        with closing(ReferenceEngine(launcher)) as engine:
            if candidate.identity is not None:
                has_server = bool(launcher.side.url or candidate.side.url)
                ensure_same_model(engine.identity, candidate.identity, has_server)
            return _ReferenceRun(engine, launcher, candidate, progress).run()
    except EngineCrash as crash:
        raise UsageError(
            f"the reference cannot run: {crash.summary}. Mend the model or the engine's arguments"
            f"\n{crash.traceback}".rstrip()
        ) from None


class _ReferenceRun:
    def __init__(
        self,
        engine: ReferenceEngine,
        launcher: Launcher,
        candidate: CandidateRecording,
        progress: Progress,
    ) -> None:
        self._engine = engine
        self._launcher = launcher
        self._candidate = candidate
        self._theirs = candidate.identity or engine.identity
        self._progress = progress
        self._recording = ReferenceRecording(
            run_id=candidate.run_id, side=recorded_side(launcher), identity=engine.identity
        )
        self._everything = [(e, ReferenceAnswer()) for e in exchanges(*candidate.episodes)]
        self._recording.answers = [answer for _, answer in self._everything]
        self._given = [
            e.request.prompt for e, _ in self._everything if e.episode.check == GREEDY.name
        ]

    def run(self) -> ReferenceRecording:
        engine, recording, effort = self._engine, self._recording, self._candidate.effort
        readable = self._readable()
        asked = [item for item in readable if item[0].episode.check in effort.checks]
        self._progress("reference: noise floor", 0)
        # Some of the user's prompts, and the longest of all, where rounding grows most.
        longest = sorted((exchange.request.prompt for exchange, _ in readable), key=len)[-1:]
        prompts = list(dict.fromkeys(self._given))[: 4 * effort.repeats] + longest
        # With no answer to judge, it is enough to see that the reference runs.
        measure_noise(engine, recording, prompts, effort.greedy_tokens if asked else 2)
        self._ensure_meant_to_speculate(recording.own_answers)
        served = Served([exchange for exchange, _ in self._everything])
        for done, batch in enumerate(batches := list(_batches(asked))):
            self._progress(f"reference: {batch[0][0].episode.check}", done / len(batches))
            self._answer(batch, served)
        add_texts(engine, recording, asked, "text" in self._theirs.capabilities.features)
        settle_spikes(engine, recording, self._candidate, [e for e, _ in asked], self._progress)
        if self._launcher.side.url is None:
            recording.shared_crashes = list(self._shared_crashes())
        return recording

    def _readable(self) -> list[_Pending]:
        """Without what may hold a token beyond the vocabulary, which would crash the reference."""
        emitted = max((t for e, _ in self._everything for t in e.tokens), default=0)
        known = max((token for prompt in self._given for token in prompt), default=0)
        if emitted <= known or self._engine.knows(emitted):
            return self._everything
        self._recording.unknown_token = emitted
        known = max(known, (self._engine.identity.info.vocabulary_size or 0) - 1)
        for exchange, answer in self._everything:
            if max(exchange.request.prompt + exchange.tokens) > known:
                answer.limit = "a token may be beyond the vocabulary"
        return [(exchange, answer) for exchange, answer in self._everything if not answer.limit]

    def _ensure_meant_to_speculate(self, own: Sequence[OwnAnswer]) -> None:
        """A server is not asked to, so it must at least differ from a speculating candidate."""
        if self._launcher.side.url is None or not any(a.finished.completion.drafts for a in own):
            return
        ours, theirs = self._engine.identity.info, self._theirs.info
        versions = {info.name.partition(" at ")[0] for info in (ours, theirs)}
        drafts = any(e.completion and e.completion.drafts for e, _ in self._everything)
        if not drafts or (len(versions) == 1 and ours.draft_length == theirs.draft_length):
            raise UsageError(
                "the reference speculates: start it without a speculative config, "
                "or swap the two URLs"
            )

    def _answer(self, batch: Sequence[_Pending], served: Served) -> None:
        check = REGISTRY[batch[0][0].episode.check]
        answered = [item for item in batch if item[0].completion and self._fits(*item)]
        self._rescore([item for item in answered if check.rescores(item[0].request)])
        greedy = [(e, a) for e, a in answered if a.scores is None and e.request.temperature == 0]
        self._rerun([*greedy, *(item for item in batch if served.is_erratic(item[0]))])

    def _fits(self, exchange: Exchange, answer: ReferenceAnswer) -> bool:
        """The reference's context must not end a request where the candidate's does not."""
        theirs = self._theirs.info.max_model_len
        ours = self._engine.identity.info.max_model_len
        if token_limit(exchange.request, ours) != token_limit(exchange.request, theirs):
            answer.limit = f"its max_model_len is {ours}, and the candidate's {theirs}"
        return answer.limit is None

    def _rescore(self, items: Sequence[_Pending]) -> None:
        # Too many tokens are a finding already, and might not fit the context.
        items = [(e, a) for e, a in items if 0 < len(e.tokens) <= (e.request.max_tokens or 0)]
        scored = self._engine.rescore([(e.request.prompt, e.tokens) for e, _ in items])
        for (_, answer), scores in zip(items, scored, strict=True):
            if isinstance(scores, Refusal):
                answer.limit = scores.reason
            else:
                answer.scores = scores

    def _rerun(self, items: Sequence[_Pending]) -> None:
        reruns = self._engine.generate([with_logprobs(e.request, _RERUN_TOP) for e, _ in items])
        for (exchange, answer), rerun in zip(items, reruns, strict=True):
            if isinstance(rerun, Refusal):
                answer.limit = rerun.reason
                continue
            answer.rerun, answer.limit = rerun, None
            request, theirs, ours = exchange.request, exchange.completion, rerun.finished.completion
            if theirs is not None and needs_nudge(request, theirs, ours):
                answer.nudge = nudge(self._engine, request, theirs.tokens, ours.tokens)

    def _shared_crashes(self) -> Iterator[str]:
        """The candidate is not to blame for a scenario that kills the reference too."""
        crashed = {
            crash.signature: episode.scenario
            for episode in self._candidate.episodes
            if (crash := crash_in(episode.trace)) and submits(episode.scenario)
        }
        for signature, scenario in crashed.items():
            own = self._engine.crash_on(scenario)
            if own is not None and own.signature == signature:
                yield signature


def _batches(items: Sequence[_Pending]) -> Iterator[list[_Pending]]:
    def key(item: _Pending) -> tuple[str, str]:
        return item[0].episode.check, item[0].request.logprobs_mode

    for _, group in itertools.groupby(items, key):
        while batch := list(itertools.islice(group, _BATCH)):
            yield batch
