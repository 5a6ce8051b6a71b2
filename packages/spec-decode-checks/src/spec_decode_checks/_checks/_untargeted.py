"""Stands for scenarios that no check planned: those that are explored, and those being shrunk."""

from .._model.requests import Request, is_deterministic
from ._check import Covered, Observed, Plan, Situation
from ._factory import RequestFactory


class Untargeted(Situation):
    name = "explore"
    is_seeded = True
    is_optional = False

    def plan(self, factory: RequestFactory) -> Plan[None]:
        yield from ()

    def rescores(self, request: Request) -> bool:
        is_raw = request.logprobs_mode == "raw_logprobs"
        return super().rescores(request) and (is_raw or not is_deterministic(request))

    def occurred(self, observed: Observed) -> Covered:
        return Covered("passed", f"{len(observed.judged):,} requests")


UNTARGETED = Untargeted()
