"""Answers in other shapes: as a stream, as several choices, and with their prompt's logprobs."""

import random
from collections import Counter

from .._model.kinds import Kind
from .._model.parameters import Boundary
from .._model.requests import TOP, Tokens, scored_from
from .._model.scenario import Chunk, Finished, Submit
from .._oracles.id_logprobs import compared_ids
from ._boundary import targeted
from ._check import Covered, Observed, Plan, Situation
from ._factory import Fields, RequestFactory

_LENGTH = 32
_CHOICES: tuple[Fields, ...] = (
    {"n": 4, "temperature": 1.0, "logprobs": TOP, "seed": 0},
    {"n": 4, "temperature": 1.0, "logprobs": TOP},
    {"n": 3, "temperature": 0.8, "top_k": 10, "stream": True, "logprobs": TOP},
    {"n": 2, "temperature": 1.0, "top_k": 1, "repetition_penalty": 1.1},
    {"n": 3, "temperature": 1.0, "ignore_eos": False},
)
# As in `sampling`.
_SEEDED_PROMPT = 12
_LEAST_POSITIONS = 20
# Within one step, over several, and beyond the sizes for which CUDA graphs are captured.
_SCORED_PROMPTS = (9, 200, 40, 600)


class Streaming(Situation):
    name = "streaming"
    works_on_text = True
    needs = frozenset({"steps"})
    parameters = frozenset({"stream"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        repeats = factory.workload.repeats
        batch = [
            factory.varied(n, factory.short(n), _LENGTH, stream=True, ignore_eos=n % 2 == 0)
            for n in range(repeats + 1)
        ]
        # Hot sampling emits parts of characters, whose text a stream holds back.
        hot = factory.request(factory.short(0), _LENGTH, temperature=2.0, stream=True)
        groups = targeted(factory, _streamed_endings, repeats // 2)
        endings = [submit for group in groups for submits in group for submit in submits]
        yield from self.ask([*batch, Submit(hot), *endings])

    def occurred(self, observed: Observed) -> Covered:
        events = (event for scenario_run in observed.scenario_runs for event in scenario_run.trace)
        sizes = [event.size for event in events if isinstance(event, Chunk)]
        if len(sizes) <= len(observed.judged):
            remedy = "let nothing between here and the engine buffer them"
            return Covered("uncovered", f"the streams came in one piece: {remedy}")
        detail = f"{len(observed.judged)} streams in {len(sizes):,} chunks"
        has_blocks = max(sizes) > 1 and not observed.capabilities.is_text_only
        return Covered("passed", detail + f" of up to {max(sizes)} tokens" * has_blocks)


class Choices(Situation):
    name = "choices"
    needs = frozenset({"choices"})
    claims = frozenset({Kind.DEPENDENT_CHOICES})
    is_seeded = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        chance = random.Random(f"{self.name} {factory.workload.seed}")
        for turn in range(factory.workload.repeats // 2):
            batch = []
            for number, fields in enumerate(_CHOICES):
                prompt = chance.choice(factory.prompts) if number % 2 else factory.short(turn)
                if "seed" in fields:
                    prompt = prompt[-_SEEDED_PROMPT:]
                    fields = fields | {"seed": chance.getrandbits(30)}
                batch.append(Submit(factory.request(prompt, _LENGTH * 3 // 4, **fields)))
            yield from self.ask(batch)

    def occurred(self, observed: Observed) -> Covered:
        positions = observed.run.sampled.choices.positions
        detail = f"{len(observed.judged)} choices, set against each other at {positions} positions"
        if positions >= _LEAST_POSITIONS:
            return Covered("passed", detail)
        return Covered("uncovered", f"{detail}: give prompts that leave the model a choice")


class PromptLogprobs(Situation):
    name = "prompt-logprobs"
    parameters = frozenset({"prompt_logprobs"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Twice, since a prompt in the prefix cache must be scored all the same."""
        lengths = _SCORED_PROMPTS[: factory.workload.repeats]
        prompts = [
            factory.padded(factory.short(n), min(length, factory.limit - _LENGTH), start=500 + n)
            for n, length in enumerate(lengths)
        ]
        for top, some in ((TOP, prompts), (1, prompts[1:2])):
            neighbours = [factory.varied(n, factory.short(n), _LENGTH // 2) for n in (3, 0)]
            scored = [
                factory.varied(number, prompt, _LENGTH // 2, prompt_logprobs=top)
                for number, prompt in enumerate(some)
            ]
            yield from self.ask([*neighbours, *scored])
        if "llm-parameters" in factory.capabilities.features:
            yield from self.ask(_scored_in_part(factory, prompts))

    def occurred(self, observed: Observed) -> Covered:
        gaps = [c.gaps for r in observed.judged if (c := r.prompt_comparison) is not None]
        if not gaps:
            return Covered("uncovered", "no prompt was scored by both sides: allow prompt_logprobs")
        largest = max(float(some.max(initial=0)) for some in gaps)
        return Covered("passed", f"{sum(map(len, gaps)):,} positions; largest gap {largest:.2g}")


class TokenIdLogprobs(Situation):
    name = "token-id-logprobs"
    needs = frozenset({"llm-parameters"})
    parameters = frozenset({"logprob_token_ids", "prompt_logprob_token_ids"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Lists of several lengths, beside requests for the likeliest tokens and for none."""
        batch = []
        for number, accepted in enumerate(factory.accepted_blocks[: 3 * factory.workload.repeats]):
            ids = tuple(dict.fromkeys(accepted.expected))[: (2, 12, 1, 6)[number % 4]]
            fields: Fields = {"logprob_token_ids": ids, "stream": number % 3 == 1}
            batch.append(factory.varied(number, accepted.prompt, _LENGTH // 2, **fields))
            if number % 3 == 0:
                length = min(_SCORED_PROMPTS[number // 3 % 4], factory.limit - _LENGTH)
                prompt = factory.padded(accepted.prompt, length, start=500 + number)
                fields = {"prompt_logprob_token_ids": tuple(dict.fromkeys(prompt))[:8]}
                batch.append(factory.varied(number, prompt, _LENGTH // 2, **fields))
        for some in (batch, batch[:1], batch[1:2]):
            yield from self.ask(some)

    def occurred(self, observed: Observed) -> Covered:
        positions = Counter[str]()
        for result in observed.judged:
            if isinstance(answer := result.response.outcome, Finished):
                compared = compared_ids(answer, result.reference)
                positions.update({name: len(own) for name, (own, _) in compared.items()})
        if not positions:
            return Covered("uncovered", "no position was scored by both sides: allow logprobs")
        return Covered(
            "passed", ", ".join(f"{n:,} rows of {name}" for name, n in positions.items())
        )


def _scored_in_part(factory: RequestFactory, cached: list[Tokens]) -> list[Submit]:
    """From within the first KV block, from its end, and from the last row."""
    batch = []
    for number, prompt in enumerate(cached):
        fields: Fields = {"prompt_logprobs": 3}
        fields |= {"prompt_logprob_token_ids": tuple(dict.fromkeys(prompt))[:8]}
        starts = {min(start, len(prompt) - 2) for start in (3, factory.kv_block, len(prompt))}
        batch += [
            factory.varied(number, prompt, 2, **fields | scored_from(start))
            for start in sorted(starts)
        ]
    return batch


def _streamed_endings(boundary: Boundary) -> list[Fields]:
    """The last string never comes, so text that was held back for it must follow after all."""
    if not (texts := boundary.new_texts()):
        return []
    endings: list[Fields] = [
        {"stop": (texts[-1],)},
        {"stop_token_ids": (boundary.token,), "logprobs": None},
        {"stop": (texts[-1] + "\a",), "max_tokens": len(boundary.earlier) + 1},
    ]
    return [ending | {"stream": True} for ending in endings]


CHECKS = (Streaming(), Choices(), PromptLogprobs(), TokenIdLogprobs())
