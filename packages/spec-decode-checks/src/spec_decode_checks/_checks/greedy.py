"""Plain greedy requests. They always run, since the other checks' requests are cut from them."""

from .._model.recording import Exchange
from .._model.requests import TOP, Request
from .._model.scenario import Submit, work_of
from ._check import Check, Plan
from ._material import Material

_BATCH = 32


class Greedy(Check):
    name = "greedy"
    works_on_text = True

    def baseline(self, material: Material) -> Plan[list[Exchange]]:
        answered, length = [], material.effort.greedy_tokens
        for start in range(0, len(material.prompts), _BATCH):
            answered += yield from self.ask(
                Submit(material.request(prompt, length, logprobs=TOP, **material.stepwise))
                for prompt in material.prompts[start : start + _BATCH]
            )
        return answered

    def work(self, material: Material) -> float:
        return work_of(
            *(material.request(p, material.effort.greedy_tokens) for p in material.prompts)
        )

    def plan(self, material: Material) -> Plan[None]:
        """The baseline is all of it."""
        yield from ()

    def rescores(self, request: Request) -> bool:
        return True


GREEDY = Greedy()
CHECKS = (GREEDY,)
