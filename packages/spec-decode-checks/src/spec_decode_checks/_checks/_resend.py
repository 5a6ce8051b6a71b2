"""What some checks sent in an earlier run, to send it once more."""

from collections.abc import Collection, Sequence

from .._model.recording import CandidateRecording
from .._model.scenario import Scenario
from ._check import Check, Plan
from ._factory import RequestFactory
from .greedy import GREEDY


class _Resent(Check):
    def __init__(self, name: str, scenarios: Sequence[Scenario]) -> None:
        self.name, self._scenarios = name, scenarios

    def plan(self, factory: RequestFactory) -> Plan[None]:
        for scenario in self._scenarios:  # noqa: UP028 - a list takes no trace back
            yield scenario


def resent(recording: CandidateRecording, names: Collection[str]) -> list[Check]:
    """Up to the last of these, which may need the earlier ones. An empty name stands for all."""
    checks = recording.workload.checks
    end = max((n + 1 for n, name in enumerate(checks) if name in names or "" in names), default=0)
    others = (name for name in checks[:end] if name != GREEDY.name)
    return [GREEDY, *(_Resent(n, [run.scenario for run in recording.runs_of(n)]) for n in others)]
