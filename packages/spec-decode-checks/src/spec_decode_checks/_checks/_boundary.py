"""Checks whose parameter is made to take effect at each offset of an accepted block."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from .._model.parameters import Boundary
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
from .._oracles.request_result import RequestResult
from ._check import Check, Covered, Observed, Plan
from ._factory import AcceptedBlock, Fields, RequestFactory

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

    def takes_effect_at(self, submit: Submit, rerun: Completion) -> Sequence[int]:
        """Where the parameter under test first changed or ended the reference's output."""
        changed = common_prefix(submit.unconstrained, rerun.tokens)
        if changed < min(len(submit.unconstrained), len(rerun.tokens)):
            return [changed]
        ended = rerun.finish_reason != "length" or self.ends_by_length
        return [len(rerun.tokens) - 1] if ended and rerun.tokens else []

    def coverage(self, observed: Observed) -> Covered:
        hit = {offset for r in observed.judged for offset in self._offsets(r, observed)}
        return hit_at(hit, observed, "give prompts that repeat themselves")

    def _offsets(self, result: RequestResult, observed: Observed) -> list[int]:
        response, rerun = result.response, result.reference.rerun
        if response.completion is None or rerun is None:
            return []
        answer, of_reference = response.completion, rerun.finished.completion
        offsets = observed.offsets_in(response)[
            : common_prefix(answer.tokens, of_reference.tokens) + 1
        ]
        return [
            offsets[n]
            for n in self.takes_effect_at(response.submit, of_reference)
            if n < len(offsets)
        ]


class TargetedCheck(BoundaryCheck):
    """`target` gives the parameters of each request that would take effect at a boundary."""

    has_neighbours = True

    def __init__(
        self, name: str, target: Callable[[Boundary], list[Fields]], *parameters: str
    ) -> None:
        self.name = name
        self.parameters = frozenset(parameters)
        self.works_on_text = bool(self.parameters & _IN_TEXT)
        self.targets = [target]

    def plan(self, factory: RequestFactory) -> Plan[None]:
        untargeted = self.untargeted(factory)
        groups = [
            g for target in self.targets for g in targeted(factory, target, factory.workload.tries)
        ]
        batch = untargeted + [submit for group in groups for submits in group for submit in submits]
        # Plain neighbours show a parameter that leaks from one request to another.
        if batch and self.has_neighbours:
            for number, accepted in enumerate(factory.accepted_blocks[: factory.workload.repeats]):
                plain = _submit(factory, accepted, {"max_tokens": 2 * accepted.block + 2})
                batch.insert(3 * number, plain)
        yield from self.ask(batch)
        some = untargeted[: factory.workload.repeats + 1]
        sampled = _sampled(factory, some + [submits[0] for group in groups for submits in group])
        for number, path in enumerate(OTHER_PATHS[-1:] if factory.is_text else OTHER_PATHS):
            fields = path | dict.fromkeys(factory.stepwise, False)
            # A third of each offset's boundaries, and one at least.
            boundaries = (s for g in groups if g for s in g[number % len(g) :: len(OTHER_PATHS)])
            batch = [changed(submit, fields) for submit in itertools.chain(some, *boundaries)]
            yield from self.ask([*batch, *(() if number else sampled)])

    def untargeted(self, factory: RequestFactory) -> list[Submit]:
        return []


def targeted(
    factory: RequestFactory, target: Callable[[Boundary], list[Fields]], repeats: int
) -> Iterator[list[list[Submit]]]:
    """For each offset some boundaries, and for each of those its requests."""

    def sendable(boundary: Boundary) -> list[Fields]:
        return [v for v in target(boundary) if not factory.is_text or v.keys() <= _IN_TEXT]

    for offset in range(factory.longest_block):
        found = (
            (accepted, sendable(boundary)) for accepted, boundary in _boundaries(factory, offset)
        )
        yield [
            [_submit(factory, w, {"max_tokens": factory.lead + w.block + 2} | v) for v in variants]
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


def boundary_at(factory: RequestFactory, prompt: Tokens, tokens: Tokens, position: int) -> Boundary:
    earlier, token = tokens[:position], tokens[position]
    before, own, pair, previous = map(
        factory.decode, (earlier, (token,), (*earlier[-1:], token), earlier[-1:])
    )
    return Boundary(earlier, token, before, own, pair, prompt, previous)


def listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _submit(factory: RequestFactory, accepted: AcceptedBlock, fields: Fields) -> Submit:
    request = factory.request(
        accepted.prompt, **{"logprobs": BOUNDARY_TOP} | factory.stepwise | fields
    )
    return Submit(request, unconstrained=accepted.expected[: request.max_tokens])


def changed(submit: Submit, fields: Fields) -> Submit:
    return replace(submit, request=replace(submit.request, **fields))


def _sampled(factory: RequestFactory, batch: Sequence[Submit]) -> Iterator[Submit]:
    """With real chance, where logprobs say what the parameter should do to it."""
    given = ((submit.request, fields_set(submit.request)) for submit in batch)
    processed = [(r, names & MODELLED) for r, names in given if not names & UNMODELLED]
    chosen = [(request, names) for request, names in processed if names]
    for number, (request, names) in enumerate(chosen[: 2 * factory.workload.repeats]):
        fields = {name: getattr(request, name) for name in names}
        top = None if number % 4 == 3 else TOP
        yield Submit(
            factory.request(
                request.prompt, _SAMPLED_LENGTH, temperature=0.9, logprobs=top, **fields
            )
        )


def _boundaries(factory: RequestFactory, offset: int) -> Iterator[tuple[AcceptedBlock, Boundary]]:
    for accepted in factory.accepted_blocks:
        if accepted.block > offset:
            yield (
                accepted,
                boundary_at(factory, accepted.prompt, accepted.expected, factory.lead + offset),
            )
