"""Checks whose parameter is made to bite at each offset of an accepted block."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from .._model.parameters import Spot
from .._model.requests import (
    COLD,
    IN_THE_PROTOCOL,
    MODELLED,
    TOP,
    UNMODELLED,
    Completion,
    Tokens,
    fields_set,
)
from .._model.scenario import Submit
from .._model.scores import common_prefix
from .._oracles.judgement import Judgement
from ._check import Check, Covered, Observed, Plan
from ._material import Fields, Material, Window

BOUNDARY_TOP = 10
# Engines take other paths for a batch that samples, and for one without logprobs. These sample in
# a way that leaves the reference one right answer, whatever the parameter.
OTHER_PATHS: tuple[Fields, ...] = (
    {"temperature": 1.0, "top_k": 1},
    {"temperature": COLD, "logprobs": None},
    {"logprobs": None},
)
_SAMPLED_LENGTH = 20
_IN_TEXT = IN_THE_PROTOCOL | {"max_tokens"}


class BoundaryCheck(Check):
    # The offsets that it reports say more.
    needs_accepted_draft = False
    ends_by_length = False

    def bites(self, submit: Submit, rerun: Completion) -> Sequence[int]:
        """Where the parameter under test first changed or ended the reference's output."""
        changed = common_prefix(submit.unconstrained, rerun.tokens)
        if changed < min(len(submit.unconstrained), len(rerun.tokens)):
            return [changed]
        ended = rerun.finish_reason != "length" or self.ends_by_length
        return [len(rerun.tokens) - 1] if ended and rerun.tokens else []

    def coverage(self, observed: Observed) -> Covered:
        hit = {offset for j in observed.judged for offset in self._offsets(j, observed)}
        return hit_at(hit, observed, "give prompts that repeat themselves")

    def _offsets(self, judgement: Judgement, observed: Observed) -> list[int]:
        exchange, rerun = judgement.exchange, judgement.reference.rerun
        if exchange.completion is None or rerun is None:
            return []
        answer, theirs = exchange.completion, rerun.finished.completion
        offsets = observed.offsets_in(exchange)[: common_prefix(answer.tokens, theirs.tokens) + 1]
        return [offsets[n] for n in self.bites(exchange.submit, theirs) if n < len(offsets)]


class AimedCheck(BoundaryCheck):
    """`aim` gives the parameters of each request that would bite at a spot."""

    has_neighbours = True

    def __init__(self, name: str, aim: Callable[[Spot], list[Fields]], *parameters: str) -> None:
        self.name = name
        self.parameters = frozenset(parameters)
        self.works_on_text = bool(self.parameters & _IN_TEXT)
        self.aims = [aim]

    def plan(self, material: Material) -> Plan[None]:
        unaimed = self.unaimed(material)
        groups = [g for aim in self.aims for g in aimed(material, aim, material.effort.repeats)]
        batch = unaimed + [submit for group in groups for submits in group for submit in submits]
        # Plain neighbours show a parameter that leaks from one request to another.
        if batch and self.has_neighbours:
            for number, window in enumerate(material.windows[: material.effort.repeats]):
                plain = _submit(material, window, {"max_tokens": 2 * window.block + 2})
                batch.insert(3 * number, plain)
        yield from self.ask(batch)
        some = unaimed[: material.effort.repeats + 1]
        sampled = _sampled(material, some + [submits[0] for group in groups for submits in group])
        for number, path in enumerate(OTHER_PATHS[-1:] if material.is_text else OTHER_PATHS):
            fields = path | dict.fromkeys(material.stepwise, False)
            # A third of each offset's spots, and one at least.
            spots = (s for g in groups if g for s in g[number % len(g) :: len(OTHER_PATHS)])
            batch = [changed(submit, fields) for submit in itertools.chain(some, *spots)]
            yield from self.ask([*batch, *(() if number else sampled)])

    def unaimed(self, material: Material) -> list[Submit]:
        return []


def aimed(
    material: Material, aim: Callable[[Spot], list[Fields]], repeats: int
) -> Iterator[list[list[Submit]]]:
    """For each offset some spots, and for each of those its requests."""

    def sendable(spot: Spot) -> list[Fields]:
        return [v for v in aim(spot) if not material.is_text or v.keys() <= _IN_TEXT]

    for offset in range(material.longest_block):
        found = ((window, sendable(spot)) for window, spot in _spots(material, offset))
        yield [
            [
                _submit(material, w, {"max_tokens": material.lead + w.block + 2} | v)
                for v in variants
            ]
            for w, variants in itertools.islice((pair for pair in found if pair[1]), repeats)
        ]


def hit_at(hit: set[int], observed: Observed, remedy: str, what: str = "the boundary") -> Covered:
    requests = f"{len(observed.judged)} requests"
    if not hit:
        return Covered("uncovered", f"{requests}; {what} was never reached: {remedy}")
    if not observed.offsets:
        return Covered("passed", f"{requests}; {what} was reached")
    missed = [offset for offset in observed.offsets if offset not in hit]
    where = f"offsets {listed(sorted(hit))}, not {listed(missed)}"
    where = where if missed else f"every offset, 0 to {observed.offsets[-1]}"
    if hit == {0}:
        return Covered("uncovered", f"{requests}; hit at {where}: {remedy}")
    return Covered("passed", f"{requests}; hit at {where}")


def spot_at(material: Material, prompt: Tokens, tokens: Tokens, position: int) -> Spot:
    earlier, token = tokens[:position], tokens[position]
    before, own, pair, previous = map(
        material.decode, (earlier, (token,), (*earlier[-1:], token), earlier[-1:])
    )
    return Spot(earlier, token, before, own, pair, prompt, previous)


def listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _submit(material: Material, window: Window, fields: Fields) -> Submit:
    request = material.request(
        window.prompt, **{"logprobs": BOUNDARY_TOP} | material.stepwise | fields
    )
    return Submit(request, unconstrained=window.expected[: request.max_tokens])


def changed(submit: Submit, fields: Fields) -> Submit:
    return replace(submit, request=replace(submit.request, **fields))


def _sampled(material: Material, batch: Sequence[Submit]) -> Iterator[Submit]:
    """With real chance, where logprobs say what the parameter should do to it."""
    given = ((submit.request, fields_set(submit.request)) for submit in batch)
    shaped = [(r, names & MODELLED) for r, names in given if not names & UNMODELLED]
    chosen = [(request, names) for request, names in shaped if names]
    for number, (request, names) in enumerate(chosen[: 2 * material.effort.repeats]):
        fields = {name: getattr(request, name) for name in names}
        top = None if number % 4 == 3 else TOP
        yield Submit(
            material.request(
                request.prompt, _SAMPLED_LENGTH, temperature=0.9, logprobs=top, **fields
            )
        )


def _spots(material: Material, offset: int) -> Iterator[tuple[Window, Spot]]:
    for window in material.windows:
        if window.block > offset:
            yield window, spot_at(material, window.prompt, window.expected, material.lead + offset)
