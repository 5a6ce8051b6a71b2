"""Who gets memory next. Pure logic: it knows nothing of files, processes or pytest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# How many later arrivals may go ahead of a waiting test before memory is set aside for it.
MAX_OVERTAKES = 8


class LeaseError(Exception):
    """A lease cannot be had."""


class NeverFits(LeaseError):
    """The request is larger than this machine or its cap."""


class Request(NamedTuple):
    size: int  # Bytes on each device.
    devices: int = 1


@dataclass
class Claim:
    """One test's entry in the ledger. It waits until `granted` names its devices."""

    mark: int  # Identifies both the claim and the test's processes.
    test: str
    pid: int
    size: int
    count: int
    # The devices that its run can see, each with the most that its run lets tests hold there.
    # If they allocate from the host's memory, that is listed too, and granted once for each.
    limits: dict[str, int]
    granted: list[str] = field(default_factory=list)
    port: int = 0
    overtaken: int = 0
    seen: float = 0.0  # When its owner last asked, in seconds since the epoch.


class Memory(NamedTuple):
    """A device's free bytes, and the bytes that each claim's processes are known to use."""

    free: int
    used_by_mark: Mapping[int, int]
    host: str | None = None  # The entry that it allocates from, if it has no memory of its own.


def format_gib(size: int) -> str:
    gib = size / 2**30
    return f"{round(gib, 2):g} GiB" if gib >= 0.1 else f"{gib:.2g} GiB"


def grant(claim: Claim, claims: Sequence[Claim], memory: Mapping[str, Memory]) -> bool:
    """Give `claim` its devices if it is its turn. `claims` are in order of arrival.

    Large requests choose first and small ones fill the gaps. A request that has been overtaken
    too often goes to the front, and keeps others off its devices until it fits.
    """
    held = dict.fromkeys(memory, 0)
    unpromised = {device: state.free for device, state in memory.items()}
    # What would be free with no test running. If that is too little, draining helps nobody.
    attainable = dict(unpromised)
    for holder in claims:
        for device, times in Counter(holder.granted).items():
            if device in memory:
                size, used = holder.size * times, memory[device].used_by_mark.get(holder.mark, 0)
                held[device] += size
                unpromised[device] -= max(0, size - used)
                attainable[device] += used or size

    for waiter in sorted((c for c in claims if not c.granted), key=_priority):
        seen = [device for device in waiter.limits if device in memory]
        room = {d: min(waiter.limits[d] - held[d], unpromised[d]) for d in seen}
        hosts = {memory[device].host for device in seen}
        tightest_first = sorted((d for d in seen if d not in hosts), key=room.__getitem__)
        chosen = _choose(waiter, tightest_first, room, memory)
        fits = len(chosen) == waiter.count
        if waiter is claim:
            if fits:
                claim.granted = _with_hosts([d for d in seen if d in chosen], memory)
                _count_overtakes(claim, claims)
            return fits
        if not fits:
            chosen = _choose(waiter, tightest_first[::-1], attainable, memory)
            candidates = len(chosen) + len(waiter.limits) - len(seen)
            if waiter.overtaken < MAX_OVERTAKES or candidates < waiter.count:
                continue
        for device in _with_hosts(chosen, memory):
            held[device] += waiter.size
            unpromised[device] -= waiter.size
    return False


def _choose(
    waiter: Claim, devices: Sequence[str], room: Mapping[str, int], memory: Mapping[str, Memory]
) -> list[str]:
    """The first of the devices that have room, and no more than the waiter needs."""
    chosen: list[str] = []
    for device in devices:
        needs = Counter(_with_hosts([*chosen, device], memory))
        if all(waiter.size * times <= room[key] for key, times in needs.items() if key in room):
            chosen.append(device)
    return chosen[: waiter.count]


def _with_hosts(devices: list[str], memory: Mapping[str, Memory]) -> list[str]:
    return [*devices, *(host for device in devices if (host := memory[device].host))]


def _priority(claim: Claim) -> tuple[int, int]:
    return (0, 0) if claim.overtaken >= MAX_OVERTAKES else (1, -claim.size * claim.count)


def _count_overtakes(winner: Claim, claims: Sequence[Claim]) -> None:
    for earlier in claims[: claims.index(winner)]:
        if not earlier.granted and earlier.limits.keys() & winner.granted:
            earlier.overtaken += 1
