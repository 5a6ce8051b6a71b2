"""Recordings of format version 1, and what they become.

They kept no batches, so each request is a scenario of its own, and not all of the text.
"""

import json
from typing import Any

import msgspec

from .._model import STORED_NAMES
from .._model.recording import (
    CandidateRecording,
    NoisePair,
    OwnAnswer,
    ReferenceAnswer,
    ReferenceRecording,
    ScenarioRun,
)
from .._model.requests import TOP, Completion, Refusal, Request, Tokens, with_at_most
from .._model.scenario import Crashed, Finished, ReadBudget, Refused, Submit, TokenBudget
from .._model.scores import Scores
from .._model.side import Capabilities, EngineInfo, Identity, Side
from .._model.workload import Workload
from .._secrets import Secrets

# The request of a rerun was the candidate's, which this side's file does not hold.
_UNRECORDED = Request(prompt=(0,), max_tokens=None)


class _Case(msgspec.Struct):
    check: str
    request: Request
    unconstrained: Tokens = ()


class _Trial(msgspec.Struct):
    case: _Case
    answer: Completion | Refusal


class _Crash(msgspec.Struct):
    check: str
    summary: str
    traceback: str
    requests: tuple[Request, ...] = ()


class _Identity(msgspec.Struct):
    info: EngineInfo
    probes: tuple[Tokens, ...]
    first_logprobs: tuple[Scores, ...]

    def migrated(self, speculates: bool, shows_budget: bool = False) -> Identity:
        top = TOP if self.first_logprobs else 0
        return Identity(
            info=self.info,
            capabilities=Capabilities(
                features=frozenset({"token-budget"} if shows_budget else ()),
                speculates=speculates,
                top_logprobs=top,
                listed_logprobs=top,
            ),
            probes=self.probes,
            first_logprobs=self.first_logprobs,
        )


class _Opinion(msgspec.Struct, rename=STORED_NAMES):
    scores: Scores | None = None
    rerun: Completion | None = None
    refusal: str | None = None
    bias_margin: float | None = None

    def migrated(self) -> ReferenceAnswer:
        # It was the first of a ladder of doubling biases that moved the reference.
        bias_margin = self.bias_margin and self.bias_margin / 2
        rerun = OwnAnswer(_UNRECORDED, Finished(0, self.rerun)) if self.rerun else None
        return ReferenceAnswer(
            scores=self.scores, rerun=rerun, bias_margin=bias_margin, limit=self.refusal
        )


class Candidate(msgspec.Struct, tag="candidate", rename=STORED_NAMES):
    run_id: str
    workload: Workload
    arguments: tuple[str, ...]
    identity: _Identity | None = None
    trials: list[_Trial] = []
    crashes: list[_Crash] = []
    budget: TokenBudget | None = None
    notes: list[str] = []

    def migrated(self) -> CandidateRecording:
        secrets = Secrets()
        side, prompt_file = _side(self.arguments, secrets)
        identity = self.identity.migrated(True, self.budget is not None) if self.identity else None
        top = identity.capabilities.top_logprobs if identity else TOP
        scenario_runs = [_scenario_run(trial, top, secrets) for trial in self.trials]
        for old in self.crashes:
            crash = Crashed(secrets.mask(old.summary), secrets.mask(old.traceback))
            scenario_runs.append(ScenarioRun(old.check, tuple(map(Submit, old.requests)), (crash,)))
        if self.budget is not None:
            scenario_runs.append(ScenarioRun("token-budget", (ReadBudget(),), (self.budget,)))
        return CandidateRecording(
            run_id=self.run_id,
            side=side,
            workload=self.workload,
            prompt_file=prompt_file,
            identity=identity,
            scenario_runs=scenario_runs,
            notes=self.notes,
            verified=False,
        )


class Reference(msgspec.Struct, tag="reference"):
    run_id: str
    arguments: tuple[str, ...]
    identity: _Identity
    opinions: list[_Opinion] = []
    noise: list[NoisePair] = []
    pieces: dict[int, str] = {}
    shared_crash: str | None = None

    def migrated(self) -> ReferenceRecording:
        return ReferenceRecording(
            run_id=self.run_id,
            side=_side(self.arguments, Secrets())[0] if self.arguments else None,
            identity=self.identity.migrated(speculates=False),
            answers=[opinion.migrated() for opinion in self.opinions],
            noise=self.noise,
            pieces=self.pieces,
            shared_crashes=[self.shared_crash] if self.shared_crash else [],
            verified=False,
        )


def _scenario_run(trial: _Trial, top: int, secrets: Secrets) -> ScenarioRun:
    case, answer = trial.case, trial.answer
    # An engine that gave no logprobs at first was never asked for them.
    submit = Submit(with_at_most(case.request, top), unconstrained=case.unconstrained)
    if isinstance(answer, Refusal):
        return ScenarioRun(case.check, (submit,), (Refused(0, secrets.mask(answer.reason)),))
    return ScenarioRun(case.check, (submit,), (Finished(0, answer),))


def _side(arguments: tuple[str, ...], secrets: Secrets) -> tuple[Side, str | None]:
    """The arguments are those of `run`: perhaps a model, then flags with their values."""
    model, flags = arguments[: len(arguments) % 2], arguments[len(arguments) % 2 :]
    given = dict(zip(flags[::2], flags[1::2], strict=True))

    def settings(flag: str) -> Any:
        value = json.loads(given.get(flag, "{}"))
        secrets.learn(value)
        return secrets.public(value)

    side = Side(
        url=given.get("--candidate-url") or given.get("--reference-url"),
        model="".join(model),
        engine=given.get("--engine", "vllm"),
        speculative_config=settings("--speculative-config") or None,
        kwargs=settings("--engine-kwargs"),
    )
    return side, given.get("--prompts")
