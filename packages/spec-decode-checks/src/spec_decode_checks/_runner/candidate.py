"""The candidate goes first: its output decides what it is asked next, and what is rescored."""

import functools
import uuid
from collections.abc import Sequence
from typing import TypeVar

from .._checks import REGISTRY
from .._checks._check import Plan
from .._checks._material import Material
from .._checks.greedy import GREEDY
from .._engines.launch import Launcher
from .._model.errors import UsageError
from .._model.options import Effort
from .._model.recording import START, CandidateRecording
from .._model.requests import Prompt, Tokens
from .._model.scenario import crash_in, submits
from .._model.side import Identity
from .identity import identify, recorded_side
from .progress import Progress
from .prompts import ensure_fits, tokenized_prompts
from .supervisor import GaveUp, Supervisor

_Result = TypeVar("_Result")


def record_candidate(
    launcher: Launcher,
    effort: Effort,
    prompts: Sequence[Prompt] | None,
    progress: Progress,
    prompt_file: str | None = None,
) -> CandidateRecording:
    context = launcher.side.kwargs.get("max_model_len")
    for number, prompt in enumerate(prompts or (), 1):
        if isinstance(context, int) and context > 0 and isinstance(prompt, str):
            ensure_fits(number, len(prompt.split()), "words", context)
    recording = CandidateRecording(
        run_id=uuid.uuid4().hex,
        side=recorded_side(launcher),
        effort=effort,
        prompt_file=prompt_file,
    )
    supervisor = Supervisor(launcher, recording.episodes)
    try:
        progress("starting the candidate", 0)
        recording.identity = supervisor.call(START, lambda e: identify(e, launcher.secrets))
        if recording.identity is not None:
            _CandidateRun(supervisor, recording.identity, effort, progress).run(prompts)
    except GaveUp as reason:
        recording.notes.append(str(reason))
    finally:
        supervisor.close()
    if launcher.side.url and not recording.identity:
        crash = crash_in(recording.episodes[0].trace)
        raise UsageError(f"{crash and crash.summary}. Start the candidate, or mend its URL")
    return recording


class _CandidateRun:
    def __init__(
        self, supervisor: Supervisor, identity: Identity, effort: Effort, progress: Progress
    ) -> None:
        self._supervisor = supervisor
        self._identity = identity
        self._effort = effort
        self._progress = progress
        self._check = GREEDY.name
        self._checks_done = self._sampled_tokens = 0

    def run(self, given: Sequence[Prompt] | None) -> None:
        identity, effort = self._identity, self._effort
        context = identity.info.max_model_len
        prompts = self._supervisor.call(
            START, lambda engine: tokenized_prompts(engine, context, given, effort.quick)
        )
        if not prompts:
            return
        decode = functools.cache(self._decode)
        baseline = self._follow(GREEDY.baseline(Material(identity, effort, prompts, decode)))
        material = Material(identity, effort, prompts, decode, baseline)
        for self._checks_done, self._check in enumerate(effort.checks):
            check = REGISTRY[self._check]
            if check.needs <= identity.capabilities.features:
                self._follow(check.plan(material))

    def _follow(self, plan: Plan[_Result]) -> _Result:
        try:
            scenario = next(plan)
            while True:
                self._announce()
                requests = (submit.request for submit in submits(scenario))
                self._sampled_tokens += sum(r.max_tokens or 0 for r in requests if r.temperature)
                scenario = plan.send(self._supervisor.run(self._check, scenario))
        except StopIteration as end:
            result: _Result = end.value
            return result

    def _announce(self) -> None:
        """Sampling takes about as long as all the rest."""
        sampled = min(self._sampled_tokens / self._effort.sampled_tokens, 1)
        share = (self._checks_done / len(self._effort.checks) + sampled) / 2
        self._progress(f"candidate: {self._check}", share)

    def _decode(self, span: Tokens) -> str:
        return (self._supervisor.call(self._check, lambda e: e.decode([span])) or [""])[0]
