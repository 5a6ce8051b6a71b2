"""Plain greedy requests. They always run, since the other checks' requests are cut from them."""

from .._model.recording import RequestResponse
from .._model.requests import TOP, Request
from .._model.scenario import Submit, work_of
from ._check import Check, Plan
from ._factory import RequestFactory

_BATCH = 32


class Greedy(Check):
    name = "greedy"
    works_on_text = True

    def baseline(self, factory: RequestFactory) -> Plan[list[RequestResponse]]:
        answered, length = [], factory.workload.greedy_tokens
        for start in range(0, len(factory.prompts), _BATCH):
            answered += yield from self.ask(
                Submit(factory.request(prompt, length, logprobs=TOP, **factory.stepwise))
                for prompt in factory.prompts[start : start + _BATCH]
            )
        return answered

    def work(self, factory: RequestFactory) -> float:
        return work_of(
            *(factory.request(p, factory.workload.greedy_tokens) for p in factory.prompts)
        )

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """The baseline is all of it."""
        yield from ()

    def rescores(self, request: Request) -> bool:
        return True


GREEDY = Greedy()
CHECKS = (GREEDY,)
