"""Whole runs without child processes, which is many times faster on a toy engine."""

from mendable_engines import Mendable
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks import Completion
from spec_decode_checks._checks import REGISTRY
from spec_decode_checks._engines.blocking import BlockingDriver
from spec_decode_checks._engines.launch import Launcher
from spec_decode_checks._model.options import with_defaults
from spec_decode_checks._model.side import Side
from spec_decode_checks._model.workload import Thresholds
from spec_decode_checks._run import make_workload, read_prompts, run
from spec_decode_checks._secrets import Secrets
from spec_decode_checks._session import Session, TriageOptions

NEEDS_A_FEATURE = {name for name, check in REGISTRY.items() if check.needs}


def launcher(cls, config=None, model="toy", **kwargs):
    side = Side(model=model, speculative_config=config, kwargs=kwargs)
    return Launcher(
        side, lambda: BlockingDriver(cls(model, config, **kwargs), bool(config)), Secrets()
    )


class Described(BlockingDriver):
    """A driver that claims more than its engine has."""

    def __init__(self, engine, speculates, features=(), **claims):
        super().__init__(engine, speculates)
        self.claims = claims | {"features": frozenset({"text", *features})}

    def describe(self):
        return replace(super().describe(), **self.claims)


def compared(reference, candidate, only=None, thresholds=None, **workload):
    return run(
        Session(reference, candidate, thresholds or Thresholds()),
        make_workload(only=only, **workload),
    )


def shrunk(fault, only, *, minutes=10, prompts=None, seed=0, **config):
    sides = launcher(Mendable), launcher(Mendable, {"length": 3, "fault": fault, **config})
    given = read_prompts(with_defaults(prompts=prompts, seed=seed))
    session = Session(*sides, prompts=given, triage_options=TriageOptions(shrink_minutes=minutes))
    return run(session, make_workload(only=only, quick=True, seed=seed))


def ids(report):
    return {finding.id for finding in report.findings}


def rewriting(change):
    """A toy engine whose answers go through `change(request, answer)`."""

    class Rewriting(ToyEngine):
        def _complete(self, request, batch):
            answer = super()._complete(request, batch)
            return change(request, answer) if isinstance(answer, Completion) else answer

    return Rewriting


def speculating(candidate=ToyEngine, reference=ToyEngine, only=None, fault=None, **kwargs):
    """A quick run of one toy engine with drafts against another without."""
    config = {"length": 3, "fault": fault}
    sides = launcher(reference, **kwargs), launcher(candidate, config, **kwargs)
    return compared(*sides, only, quick=True, sampled_tokens=2000)


def row(report, name):
    return next(row for row in report.checks if row.name == name)


def kinds(report):
    return {finding.kind for finding in report.findings}
