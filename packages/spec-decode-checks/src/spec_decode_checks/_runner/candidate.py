"""The candidate goes first: its output decides what it is asked next, and what is rescored."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from .._checks import REGISTRY
from .._checks._check import Check, Plan
from .._checks._factory import RequestFactory
from .._checks.greedy import GREEDY
from .._engines.emulation import with_emulation
from .._engines.launch import Launcher
from .._model.errors import Unavailable, UsageError
from .._model.prompts import Prompts
from .._model.recording import AGAIN, START, CandidateRecording, ScenarioRun, responses
from .._model.requests import Chat, Refusal, Tokens, is_deterministic
from .._model.scenario import crash_in, submits, work_of
from .._model.side import Identity
from .._model.workload import Progress, Workload
from .identity import identify, recorded_side
from .prompts import encoded_prompts, ensure_words_fit
from .supervisor import GaveUp, Supervisor

_Result = TypeVar("_Result")


def record_candidate(
    launcher: Launcher,
    workload: Workload,
    prompts: Prompts,
    progress: Progress,
    checks: Sequence[Check] | None = None,
    keep: Callable[[CandidateRecording], None] = lambda recording: None,
) -> CandidateRecording:
    """`keep` gets the recording while it is still empty, for a run that is cut short."""
    ensure_words_fit(prompts, launcher.side.kwargs.get("max_model_len"), workload)
    recording = CandidateRecording(
        run_id=uuid.uuid4().hex,
        side=recorded_side(launcher),
        workload=workload,
        prompt_file=prompts.file,
        prompt_arguments=prompts.arguments,
        notes=list(prompts.notes),
        timeout=launcher.timeout,
    )
    keep(recording)
    checks = [REGISTRY[name] for name in workload.checks] if checks is None else checks
    supervisor = Supervisor(launcher, recording.scenario_runs)
    try:
        progress("starting the candidate", 0)
        recording.identity = supervisor.call(START, lambda e: identify(e, launcher.secrets))
        if recording.identity is not None:
            candidate = _CandidateRun(supervisor, recording.identity, workload, progress)
            recording.unfinished = tuple(check.name for check in checks)
            for done in candidate.run(prompts, checks, recording.notes):
                recording.unfinished = tuple(name for name in recording.unfinished if name != done)
            recording.unfinished = ()
    except GaveUp as reason:
        recording.notes += reason.args
    except Unavailable as error:
        if not recording.scenario_runs:
            raise
        recording.notes.append(f"The run ended early: {launcher.secrets.mask(str(error))}.")
    finally:
        supervisor.close()
        recording.dropped = launcher.take_dropped()
        if recording.identity is not None:
            recording.identity = with_emulation(recording.identity, launcher.references)
    if launcher.side.url and not recording.identity:
        crash = crash_in(recording.scenario_runs[0].trace)
        raise UsageError(f"{crash and crash.summary}. Start the candidate, or correct its URL")
    return recording


class _CandidateRun:
    def __init__(
        self, supervisor: Supervisor, identity: Identity, workload: Workload, progress: Progress
    ) -> None:
        self._supervisor = supervisor
        self._identity = identity
        self._workload = workload
        self._progress = progress
        self._check = GREEDY.name
        self._texts: dict[Tokens, str] = {}
        self._work: dict[str, float] = {}
        self._done = Counter[str]()
        self._sampled_tokens = 0

    def run(self, given: Prompts, checks: Sequence[Check], notes: list[str]) -> Iterator[str]:
        """Yield each check's name when it is done."""
        identity, workload = self._identity, self._workload
        prompts = self._supervisor.call(
            START, lambda engine: encoded_prompts(engine, identity.info, given, workload, notes)
        )
        if not prompts:
            return
        baseline = self._follow(GREEDY.baseline(RequestFactory(identity, workload, prompts, self)))
        factory = RequestFactory(identity, workload, prompts, self, baseline)
        checks = [check for check in checks if check.runs_on(identity.capabilities)]
        self._work = {check.name: check.work(factory) for check in checks}
        for check in checks:
            self._check = check.name
            self._follow(check.plan(factory))
            factory.sampled_tokens = self._sampled_tokens
            self._done[check.name] = math.ceil(self._work[check.name])
            yield check.name
            is_last = check is checks[-1] and check is not GREEDY
            if (
                baseline
                and identity.capabilities.speculates
                and (check.degrades_drafter or is_last)
            ):
                # A drafter that has died stays silent: only its acceptance shows it.
                self._supervisor.run(AGAIN, baseline[0].scenario_run.scenario)

    def decode(self, span: Tokens) -> str:
        if span not in self._texts:
            texts = self._supervisor.call(self._check, lambda engine: engine.decode([span]))
            self._texts[span] = texts[0] if texts else ""
        return self._texts[span]

    def encode(self, prompt: str | Chat) -> Tokens:
        answers = self._supervisor.call(self._check, lambda engine: engine.tokenize([prompt]))
        return answers[0] if answers and not isinstance(answers[0], Refusal) else ()

    def _follow(self, plan: Plan[_Result]) -> _Result:
        try:
            scenario = next(plan)
            while True:
                done = sum(min(self._done[name], work) for name, work in self._work.items())
                self._progress(f"candidate: {self._check}", done / (sum(self._work.values()) or 1))
                self._done[self._check] += int(work_of(*(s.request for s in submits(scenario))))
                trace = self._supervisor.run(self._check, scenario)
                answered = responses(ScenarioRun(self._check, scenario, trace))
                self._sampled_tokens += sum(
                    len(e.tokens) for e in answered if not is_deterministic(e.request)
                )
                scenario = plan.send(trace)
        except StopIteration as end:
            result: _Result = end.value
            return result
