"""The reference goes second: it measures its own noise, then takes up each of the answers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from ._checks.greedy import GREEDY
from ._engines.emulation import with_emulation
from ._engines.launch import Launcher
from ._model.errors import EngineCrash, Unavailable, UsageError
from ._model.recording import (
    CandidateRecording,
    OwnAnswer,
    ReferenceAnswer,
    ReferenceRecording,
    responses,
)
from ._model.scenario import crash_in, submits
from ._model.workload import Progress
from ._oracles.noise import measure
from ._oracles.refusals import Served
from ._oracles.seeds import is_seeded
from ._runner.answers import Pending
from ._runner.effects import measure_effects
from ._runner.identity import ensure_same_model, recorded_side
from ._runner.noise import measure_noise, settle_spikes
from ._runner.reference_engine import ReferenceEngine
from ._runner.texts import add_texts
from ._text_only import pipeline_for

# It is rescored, and a server then sends 20 logprobs for each of its tokens.
_LONGEST_NOISE_PROMPT = 8192


def record_reference(
    launcher: Launcher,
    candidate: CandidateRecording,
    progress: Progress,
    keep: Callable[[ReferenceRecording], None] = lambda recording: None,
) -> ReferenceRecording:
    """`keep` gets the recording while it is still empty, for a run that is cut short."""
    progress("starting the reference", 0)
    try:
        with closing(ReferenceEngine(launcher, bool(candidate.workload.exploring))) as engine:
            if candidate.identity is not None:
                has_server = bool(launcher.side.url or candidate.side.url)
                ensure_same_model(engine.identity, candidate.identity, has_server)
            recording = _ReferenceRun(engine, launcher, candidate, progress).run(keep)
    except EngineCrash as crash:
        raise Unavailable(
            f"the reference cannot run: {crash.summary}. Check the model and the engine's arguments"
            f"\n{crash.traceback}".rstrip()
        ) from crash
    recording.identity = with_emulation(recording.identity, launcher.references)
    recording.dropped = launcher.take_dropped()
    return recording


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
        self._of_candidate = candidate.identity or engine.identity
        self._progress = progress
        self._recording = ReferenceRecording(
            run_id=candidate.run_id, side=recorded_side(launcher), identity=engine.identity
        )
        self._everything = [(e, ReferenceAnswer()) for e in responses(*candidate.scenario_runs)]
        self._recording.answers = [answer for _, answer in self._everything]
        self._given = [e.request.prompt for e, _ in self._everything if e.check == GREEDY.name]

    def run(self, keep: Callable[[ReferenceRecording], None]) -> ReferenceRecording:
        engine, recording, workload = self._engine, self._recording, self._candidate.workload
        readable = self._readable()
        keep(recording)
        asked = [item for item in readable if item[0].check in workload.checks]
        self._progress("reference: noise floor", 0)
        # Some of the user's prompts, and the longest of all, where rounding grows most.
        texts = sorted((e.request.prompt for e, _ in readable if not e.request.chat), key=len)
        prompts = list(dict.fromkeys(self._given))[: 4 * workload.repeats]
        prompts += [text[-_LONGEST_NOISE_PROMPT:] for text in texts[-1:]]
        # With no answer to judge, it is enough to see that the reference runs.
        sample = pipeline_for(engine.identity).sample_noise
        pipeline = pipeline_for(self._of_candidate)
        measure_noise(engine, recording, prompts, workload.greedy_tokens if asked else 2, sample)
        self._ensure_meant_to_speculate(recording.own_answers)
        served = Served([response for response, _ in self._everything])
        pipeline.answers(engine, recording, self._of_candidate, served).fill(asked, self._progress)
        if (noise := measure(recording.noise)).is_coarse and noise.is_known:
            measure_effects(engine, asked, self._of_candidate, noise)
        add_texts(engine, recording, asked, "text" in self._of_candidate.capabilities.features)
        settle_spikes(engine, recording, self._candidate, sample, pipeline.judge, self._progress)
        if any(is_seeded(response.request) for response, _ in asked) and engine.identity.probes:
            recording.repeats_seeds = engine.repeats_seeds()
        recording.crashed_runs = engine.crashed_runs
        if self._launcher.side.url is None:
            recording.shared_crashes = list(self._shared_crashes())
        return recording

    def _readable(self) -> list[Pending]:
        """Without what may hold a token beyond the vocabulary, which would crash the reference."""
        emitted = max((t for e, _ in self._everything for t in e.tokens), default=0)
        known = max((token for prompt in self._given for token in prompt), default=0)
        if emitted <= known or self._engine.knows(emitted):
            return self._everything
        self._recording.unknown_token = emitted
        known = max(known, (self._engine.identity.info.vocabulary_size or 0) - 1)
        for response, answer in self._everything:
            if max(response.request.prompt + response.tokens) > known:
                answer.limit = "a token may be beyond the vocabulary"
        return [(response, answer) for response, answer in self._everything if not answer.limit]

    def _ensure_meant_to_speculate(self, own: Sequence[OwnAnswer]) -> None:
        """A server is not asked to, so it must at least differ from a speculating candidate."""
        if self._launcher.side.url is None or not any(a.finished.completion.drafts for a in own):
            return
        reference, candidate = self._engine.identity.info, self._of_candidate.info
        versions = {info.name.partition(" at ")[0] for info in (reference, candidate)}
        drafts = any(e.completion and e.completion.drafts for e, _ in self._everything)
        are_alike = len(versions) == 1 and reference.draft_length == candidate.draft_length
        # Of a server that only sums its drafts, nothing says how it speculates.
        if not drafts or (
            are_alike and "draft-totals" not in self._of_candidate.capabilities.features
        ):
            raise UsageError(
                "the reference speculates: start it without a speculative config, "
                "or swap the two URLs"
            )

    def _shared_crashes(self) -> Iterator[str]:
        """The candidate is not to blame for a scenario that kills the reference too."""
        crashed = [
            (crash, scenario_run.scenario)
            for scenario_run in self._candidate.scenario_runs
            if (crash := crash_in(scenario_run.trace)) and submits(scenario_run.scenario)
        ]
        while crashed:
            crash, scenario = crashed[-1]
            alike = [other.signature for other, _ in crashed if other.is_like(crash)]
            crashed = [each for each in crashed if not each[0].is_like(crash)]
            own = self._engine.crash_on(scenario)
            if own is not None and own.is_like(crash):
                yield from dict.fromkeys(alike)
