"""Every two parameters in one request."""

import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._model.recording import Exchange
from .._model.requests import BANS, COLD, ENDINGS, PARAMETERS, UNMODELLED, Request, fields_set
from .._model.scenario import Submit
from ._boundary import spot_at
from ._check import Covered, Observed, Plan, Situation
from ._dead_ends import dead_ends, dead_ends_reached
from ._material import Fields, Material

Group = tuple[str, ...]

_LENGTH = 10
# As in `sampling`: a seeded prompt must not be cut into chunks, and a grammar can delay it.
_SEEDED_PROMPT, _SEEDED_BATCH = 8, 4
_BATCH = 48


_NAMES = tuple(name for name, row in PARAMETERS.items() if row.values or row.at)
_SAMPLING = {name for name, row in PARAMETERS.items() if row.needs_sampling}


class Pairs(Situation):
    name = "parameter-pairs"
    is_seeded = True

    def plan(self, material: Material) -> Plan[None]:
        """Each alone first, so that one which the engine refuses takes no others with it."""
        chance = random.Random(f"{self.name} {material.effort.seed}")
        alone = [(name,) for name in _NAMES if name != "stream" or _streams(material)]
        answered = yield from self._send(_first_tries(material, alone, chance, length=4))
        served = {name for exchange in answered for name in fields_set(exchange.request)}
        names = [name for (name,) in alone if name in served]
        for size in (5,) if material.effort.quick else (3, 5):
            groups = _covering(itertools.combinations(names, 2), size, chance)
            covered = yield from self._cover(material, groups, chance)
            # An engine may refuse two together, and with them the rest of their group.
            missed = [pair for pair in itertools.combinations(names, 2) if pair not in covered]
            yield from self._cover(material, missed, chance)
        if {"regex", "allowed_token_ids"} <= served:
            yield from self._send(dead_ends(material))

    def work(self, material: Material) -> float:
        return 700 * material.effort.repeats

    def occurred(self, observed: Observed) -> Covered:
        covered = _pairs_in(judgement.exchange for judgement in observed.judged)
        names = [name for name in _NAMES if any(name in pair for pair in covered)]
        if not covered:
            return Covered("uncovered", "no pair was judged: let both sides take more parameters")
        # One that is missing was refused on its own, which the row goes on to say.
        pairs = f"{len(covered)} of {math.comb(len(names), 2)} pairs of {len(names)} parameters"
        detail = f"{pairs}, in {len(observed.judged)} requests"
        if observed.offsets:
            detail += f"; {dead_ends_reached(observed)}"
        return Covered("passed", detail)

    def _cover(
        self, material: Material, groups: Sequence[Group], chance: random.Random
    ) -> Plan[set[Group]]:
        general = [tuple(name for name in group if name not in BANS + ENDINGS) for group in groups]
        latest = list(_first_tries(material, general, chance, _LENGTH))
        answered = yield from self._send([*latest, *_left_to_chance(material, groups, chance)])
        for stage in (BANS, ENDINGS):
            outputs = {id(exchange.request): exchange for exchange in answered}
            changed = {
                number: _aimed(material, outputs[id(latest[number])], names, chance)
                for number, group in enumerate(groups)
                if id(latest[number]) in outputs and (names := [n for n in group if n in stage])
            }
            answered += yield from self._send(changed.values())
            latest = [changed.get(number, request) for number, request in enumerate(latest)]
        return _pairs_in(answered)

    def _send(self, requests: Iterable[Request]) -> Plan[list[Exchange]]:
        given, answered = list(requests), []
        seeded = [Submit(request) for request in given if request.seed is not None]
        others = [Submit(request) for request in given if request.seed is None]
        for some, size in ((seeded, _SEEDED_BATCH), (others, _BATCH)):
            for start in range(0, len(some), size):
                answered += yield from self.ask(some[start : start + size])
        return answered


def _streams(material: Material) -> bool:
    return "steps" in material.capabilities.features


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


def _fields(material: Material, group: Collection[str], chance: random.Random) -> Fields:
    window = chance.choice(material.windows[:8]) if material.windows else None
    prompt, expected = (window.prompt, window.expected) if window else (material.short(0),) * 2
    prompt = prompt[-(_SEEDED_PROMPT if "seed" in group else material.limit // 2) :][-128:]
    position = material.lead + chance.randrange(window.block) if window else 0
    # Some plain English is always allowed, since a grammar may forbid all of the prompt.
    spot = spot_at(material, sum(material.english, prompt), expected, position)
    fields = {name: PARAMETERS[name].value_at(spot) for name in group}
    if "seed" in group:
        fields["seed"] = chance.getrandbits(30)
    if _SAMPLING & fields.keys():
        fields.setdefault("temperature", 0.9)
    return {"prompt": prompt, "ignore_eos": False} | fields


def _first_tries(
    material: Material, groups: Sequence[Group], chance: random.Random, length: int
) -> Iterator[Request]:
    """Those that sample are left one right answer."""
    for group in groups:
        fields = _fields(material, group, chance)
        if "temperature" in fields:
            fields |= {"top_k": 1} if "top_k" in group else {"temperature": COLD}
        yield _fitting(material.request(max_tokens=length, **fields))


def _aimed(
    material: Material, exchange: Exchange, names: Sequence[str], chance: random.Random
) -> Request:
    """At the longest block of the answer."""
    request, answer = exchange.request, exchange.completion
    windows = material.windows_of(request.prompt, answer) if answer else []
    tokens = exchange.tokens or request.prompt
    places: Sequence[int] = range(len(tokens))
    if windows:
        longest = max(windows, key=lambda window: window.block)
        start = len(longest.prompt) - len(request.prompt) + material.lead
        places = places[start : start + longest.block]
    fields: Fields = {}
    for name in names:
        spot = spot_at(material, request.prompt, tokens, chance.choice(places))
        fields[name] = PARAMETERS[name].value_at(spot)
        if name == "min_tokens":
            fields["stop_token_ids"] = (spot.token,)  # for it to hold back
    return _fitting(replace(request, **fields))


def _left_to_chance(
    material: Material, groups: Sequence[Group], chance: random.Random
) -> Iterator[Request]:
    for group in groups:
        weighable = [name for name in group if name not in UNMODELLED]
        if _SAMPLING & {*weighable} and len(weighable) > 1:
            yield material.request(
                max_tokens=3 * _LENGTH // 2, **_fields(material, weighable, chance)
            )


def _fitting(request: Request) -> Request:
    return replace(request, min_tokens=min(request.min_tokens, request.max_tokens or 0))


def _pairs_in(answered: Iterable[Exchange]) -> set[Group]:
    given = (fields_set(exchange.request) for exchange in answered)
    ordered = ([name for name in _NAMES if name in names] for names in given)
    return {pair for names in ordered for pair in itertools.combinations(names, 2)}


CHECKS = (Pairs(),)
