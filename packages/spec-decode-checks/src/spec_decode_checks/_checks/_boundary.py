"""Checks whose parameter is made to bite at each offset of an accepted block."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._model.requests import Completion, Tokens
from .._model.scenario import Submit
from .._model.scores import common_prefix
from .._oracles.judgement import Judgement
from .._oracles.lookup import offsets_of
from ._check import Check, Covered, Observed, Plan
from ._material import Material, Window

Fields = dict[str, Any]

BOUNDARY_TOP = 10


class Spot(NamedTuple):
    """One expected token, and what precedes it."""

    earlier: Tokens
    token: int
    earlier_text: str
    text: str
    pair_text: str  # of the token before it and itself
    prompt: Tokens

    @property
    def is_new(self) -> bool:
        return self.token not in self.earlier

    def new_texts(self) -> list[str]:
        texts = dict.fromkeys((self.text, self.pair_text))
        return [t for t in texts if t.strip() and t.isascii() and t not in self.earlier_text]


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
        requests = f"{len(observed.judged)} requests"
        if not hit:
            return Covered("uncovered", f"{requests}; the boundary was never reached")
        if not observed.offsets:
            return Covered("passed", f"{requests}; the boundary was reached")
        missed = [offset for offset in observed.offsets if offset not in hit]
        where = f"offsets {_listed(sorted(hit))}, not {_listed(missed)}"
        where = where if missed else f"every offset, 0 to {observed.offsets[-1]}"
        return Covered("passed" if hit - {0} else "uncovered", f"{requests}; hit at {where}")

    def _offsets(self, judgement: Judgement, observed: Observed) -> list[int]:
        exchange, rerun = judgement.exchange, judgement.reference.rerun
        if exchange.completion is None or rerun is None:
            return []
        answer, theirs = exchange.completion, rerun.finished.completion
        offsets = offsets_of(exchange.request.prompt, answer, observed.info)
        offsets = offsets[: common_prefix(answer.tokens, theirs.tokens) + 1]
        return [offsets[n] for n in self.bites(exchange.submit, theirs) if n < len(offsets)]


class AimedCheck(BoundaryCheck):
    """`aim` gives the parameters of each request that would bite at a spot."""

    has_neighbours = True

    def __init__(self, name: str, aim: Callable[[Spot], list[Fields]]) -> None:
        self.name = name
        self._aim = aim

    def plan(self, material: Material) -> Plan[None]:
        batch = self.unaimed(material)
        for offset in range(material.longest_block):
            aimed = (
                (window, variants)
                for window, spot in _spots(material, offset)
                if (variants := self._aim(spot))
            )
            for window, variants in itertools.islice(aimed, material.effort.repeats):
                length = material.lead + window.block + 2
                batch += [_submit(material, window, {"max_tokens": length} | v) for v in variants]
        # Plain neighbours show a parameter that leaks from one request to another.
        if batch and self.has_neighbours:
            for number, window in enumerate(material.windows[: material.effort.repeats]):
                plain = _submit(material, window, {"max_tokens": 2 * window.block + 2})
                batch.insert(3 * number, plain)
        yield from self.ask(batch)

    def unaimed(self, material: Material) -> list[Submit]:
        return []


def _submit(material: Material, window: Window, fields: Fields) -> Submit:
    request = material.request(window.prompt, **{"logprobs": BOUNDARY_TOP} | fields)
    return Submit(request, unconstrained=window.expected[: request.max_tokens])


def _spots(material: Material, offset: int) -> Iterator[tuple[Window, Spot]]:
    position = material.lead + offset
    for window in material.windows:
        if window.block > offset:
            earlier, token = window.expected[:position], window.expected[position]
            texts = map(material.decode, (earlier, (token,), (*earlier[-1:], token)))
            yield window, Spot(earlier, token, next(texts), next(texts), next(texts), window.prompt)


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
