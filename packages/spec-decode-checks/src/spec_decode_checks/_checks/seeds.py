"""Seeded requests, each sent again: in the same batch, in another order, and alone."""

import random

from .._model.kinds import Kind
from .._model.requests import TOP, aimed_at
from .._model.scenario import Submit
from .._oracles.seeds import repeats_in
from ._boundary import boundary_at
from ._check import Covered, Observed, Plan, Situation
from ._factory import RequestFactory

# Short of a block, so that no repeat meets the prefix cache.
_PROMPT, _LENGTH = 12, 20
_BESIDE = ((), ("top_k",), (), ("regex",), ("frequency_penalty",), ("top_p",), ("n",))


class Seeds(Situation):
    name = "seeds"
    parameters = frozenset({"seed"})
    claims = frozenset({Kind.UNREPEATED_SEED})
    is_seeded = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        chance = random.Random(f"{self.name} {factory.workload.seed}")
        for _ in range(factory.workload.repeats // 2):
            batch = []
            for names in _BESIDE:
                prompt = factory.short(chance.randrange(16))[-_PROMPT:]
                fields = aimed_at(boundary_at(factory, prompt, prompt, len(prompt) - 1), *names)
                fields |= {"temperature": 0.8, "seed": chance.getrandbits(30), "logprobs": TOP}
                fields |= {"ignore_eos": "regex" not in names}
                batch.append(Submit(factory.request(prompt, _LENGTH, **fields)))
            served = [e.submit for e in (yield from self.play(tuple(batch))) if e.completion]
            served = list({id(submit): submit for submit in served}.values())
            for again in (served, served[::-1], served[:1], served[:1]):
                yield from self.play(tuple(again)) if again else ()

    def occurred(self, observed: Observed) -> Covered:
        if count := sum(1 for _ in repeats_in(observed.judged, observed.info)):
            return Covered("passed", f"{count} repeats of a seeded request")
        remedy = "allow logprobs, or use settings that make runs repeatable"
        return Covered("uncovered", f"noise set each repeat apart: {remedy}")


CHECKS = (Seeds(),)
