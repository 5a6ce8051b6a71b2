"""Every two parameters in one request."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._model.recording import RequestResponse
from .._model.requests import (
    BANS,
    COLD,
    ENDINGS,
    PARAMETERS,
    UNMODELLED,
    Request,
    aimed_at,
    fields_set,
)
from .._model.scenario import Submit
from .._oracles.lookup import offsets_of
from ._boundary import boundary_at
from ._check import Covered, Observed, Plan, Situation
from ._dead_ends import dead_ends, dead_ends_reached
from ._factory import Fields, RequestFactory

Group = tuple[str, ...]
Offsets = Callable[[RequestResponse], list[int]]

_LENGTH = 10
# As in `sampling`: a seeded prompt must not be cut into chunks, and a grammar can delay it.
_SEEDED_PROMPT, _SEEDED_BATCH = 8, 12
_BATCH, _MOST_AGAIN = 48, 12


_NAMES = tuple(name for name, row in PARAMETERS.items() if row.values or row.at)
_SAMPLING = {name for name, row in PARAMETERS.items() if row.needs_sampling}


class Pairs(Situation):
    name = "parameter-pairs"
    is_seeded = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Each alone first, so that one which the engine refuses takes no others with it."""
        chance = random.Random(f"{self.name} {factory.workload.seed}")
        alone = [(name,) for name in _NAMES if name != "stream" or _streams(factory)]
        answered = yield from self._send(_first_tries(factory, alone, chance, length=4))
        served = {name for response in answered for name in fields_set(response.request)}
        names = [name for (name,) in alone if name in served]
        for size in (7,) if factory.workload.quick else (4, 7):
            groups = _covering(itertools.combinations(names, 2), size, chance)
            covered = yield from self._cover(factory, groups, chance)
            # No draft may have crossed a group, or the engine may refuse two of it together.
            for smaller in (size - 2, 2, 2)[: factory.workload.repeats // 2]:
                missed = (pair for pair in itertools.combinations(names, 2) if pair not in covered)
                groups = _covering(missed, smaller, chance)[
                    : _MOST_AGAIN * factory.workload.repeats
                ]
                covered |= yield from self._cover(factory, groups, chance)
        if {"regex", "allowed_token_ids"} <= served:
            yield from self._send(dead_ends(factory))

    def work(self, factory: RequestFactory) -> float:
        return 700 * factory.workload.repeats

    def occurred(self, observed: Observed) -> Covered:
        judged = [result.response for result in observed.judged]
        names = {name for each in judged for name in fields_set(each.request)} & {*_NAMES}
        offsets = observed.offsets_in if observed.offsets else None
        if not (covered := _pairs_in(judged, offsets)):
            remedy = "let both sides take more parameters, and give prompts that repeat themselves"
            return Covered("uncovered", f"no pair was judged: {remedy}")
        # One that is missing was refused on its own, which the row goes on to say.
        pairs = f"{len(covered)} of {math.comb(len(names), 2)} pairs of {len(names)} parameters"
        detail = pairs + " met in a verified draft" * bool(offsets) + f", in {len(judged)} requests"
        if observed.offsets:
            detail += f"; {dead_ends_reached(observed)}"
        return Covered("passed", detail)

    def _cover(
        self, factory: RequestFactory, groups: Sequence[Group], chance: random.Random
    ) -> Plan[set[Group]]:
        general = [tuple(name for name in group if name not in BANS + ENDINGS) for group in groups]
        latest = list(_first_tries(factory, general, chance, _LENGTH))
        answered = yield from self._send([*latest, *_left_to_chance(factory, groups, chance)])
        for stage in (BANS, ENDINGS):
            outputs = {id(response.request): response for response in answered}
            changed = {
                number: _targeted(factory, outputs[id(latest[number])], names, chance)
                for number, group in enumerate(groups)
                if id(latest[number]) in outputs and (names := [n for n in group if n in stage])
            }
            answered += yield from self._send(changed.values())
            latest = [changed.get(number, request) for number, request in enumerate(latest)]

        def offsets(response: RequestResponse) -> list[int]:
            answer = response.completion
            return offsets_of(response.request.prompt, answer, factory.info) if answer else []

        return _pairs_in(answered, offsets if factory.capabilities.speculates else None)

    def _send(self, requests: Iterable[Request]) -> Plan[list[RequestResponse]]:
        given, answered = list(requests), []
        seeded = [Submit(request) for request in given if request.seed is not None]
        others = [Submit(request) for request in given if request.seed is None]
        for some, size in ((seeded, _SEEDED_BATCH), (others, _BATCH)):
            for start in range(0, len(some), size):
                answered += yield from self.ask(some[start : start + size])
        return answered


def _streams(factory: RequestFactory) -> bool:
    return "steps" in factory.capabilities.features


def _covering(pairs: Iterable[Group], size: int, chance: random.Random) -> list[Group]:
    """Few groups that hold all pairs: each grows by the name that adds most that are missing."""
    missing, groups = list(pairs), []
    chance.shuffle(missing)
    while missing:
        group = set(missing[0])
        while len(group) < size:
            gains = [name for pair in missing if len(group & {*pair}) == 1 for name in pair]
            if not (gains := [name for name in gains if name not in group]):
                break
            group.add(max(gains, key=gains.count))
        groups.append(tuple(name for name in _NAMES if name in group))
        missing = [pair for pair in missing if not group >= {*pair}]
    return groups


def _fields(factory: RequestFactory, group: Collection[str], chance: random.Random) -> Fields:
    accepted = chance.choice(factory.accepted_blocks[:8]) if factory.accepted_blocks else None
    prompt, expected = (accepted.prompt, accepted.expected) if accepted else (factory.short(0),) * 2
    prompt = prompt[-(_SEEDED_PROMPT if "seed" in group else factory.limit // 2) :][-128:]
    position = factory.lead + chance.randrange(accepted.block) if accepted else 0
    # Some plain English is always allowed, since a grammar may forbid all of the prompt.
    boundary = boundary_at(factory, sum(factory.english, prompt), expected, position)
    fields = aimed_at(boundary, *group)
    # With one value of a penalty, the model may never repeat itself, and so accept no draft.
    fields |= {name: chance.choice(PARAMETERS[name].values) for name in group if "penalty" in name}
    if "seed" in group:
        fields["seed"] = chance.getrandbits(30)
    if _SAMPLING & fields.keys():
        fields.setdefault("temperature", 0.9)
    return {"prompt": prompt, "ignore_eos": False} | fields


def _first_tries(
    factory: RequestFactory, groups: Sequence[Group], chance: random.Random, length: int
) -> Iterator[Request]:
    """Those that sample are left one right answer."""
    for group in groups:
        fields = _fields(factory, group, chance)
        if "temperature" in fields:
            fields |= {"top_k": 1} if "top_k" in group else {"temperature": COLD}
        yield _fitting(factory.request(max_tokens=length, **fields))


def _targeted(
    factory: RequestFactory, response: RequestResponse, names: Sequence[str], chance: random.Random
) -> Request:
    """At the longest block of the answer."""
    request, answer = response.request, response.completion
    accepted_blocks = factory.accepted_blocks_of(request.prompt, answer) if answer else []
    tokens = response.tokens or request.prompt
    places: Sequence[int] = range(len(tokens))
    if accepted_blocks:
        longest = max(accepted_blocks, key=lambda accepted: accepted.block)
        start = len(longest.prompt) - len(request.prompt) + factory.lead
        places = places[start : start + longest.block]
    fields: Fields = {}
    for name in names:
        boundary = boundary_at(factory, request.prompt, tokens, chance.choice(places))
        fields |= aimed_at(boundary, name)
    return _fitting(replace(request, **fields))


def _left_to_chance(
    factory: RequestFactory, groups: Sequence[Group], chance: random.Random
) -> Iterator[Request]:
    for group in groups:
        weighable = [name for name in group if name not in UNMODELLED]
        if _SAMPLING & {*weighable} and len(weighable) > 1:
            yield factory.request(
                max_tokens=3 * _LENGTH // 2, **_fields(factory, weighable, chance)
            )


def _fitting(request: Request) -> Request:
    return replace(request, min_tokens=min(request.min_tokens, request.max_tokens or 0))


def _pairs_in(answered: Iterable[RequestResponse], offsets_in: Offsets | None) -> set[Group]:
    """With `offsets_in`, only those that both acted on a token which followed an accepted draft."""
    pairs: set[Group] = set()
    for response in answered:
        names = [name for name in _NAMES if name in fields_set(response.request)]
        if offsets_in is not None:
            offsets = offsets_in(response)
            names = [name for name in names if any(offsets[_acts_at(name, response)])]
        pairs.update(itertools.combinations(names, 2))
    return pairs


def _acts_at(name: str, response: RequestResponse) -> slice:
    """An ending acts on the last token, `min_tokens` up to its own, and any other on all."""
    answer, request = response.completion, response.request
    if name == "min_tokens":
        return slice(request.min_tokens + 1)
    if name in ENDINGS:
        has_ended = answer is not None and answer.finish_reason == "stop"
        return slice(-1, None) if has_ended else slice(request.min_tokens)
    return slice(None)


CHECKS = (Pairs(),)
