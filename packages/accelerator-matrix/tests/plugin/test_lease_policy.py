"""The order in which waiting tests get memory."""

import heapq
import random

import pytest

from accelerator_matrix._leases.policy import MAX_OVERTAKES, Claim, Memory, grant

PLENTY = {"a": Memory(1000, {}), "b": Memory(1000, {})}


def claim(mark, size, count=1, on="a", granted="", overtaken=0):
    limits = dict.fromkeys(on, 8)
    return Claim(mark, "test", 0, size, count, limits, list(granted), overtaken=overtaken)


def winners(claims, memory=PLENTY):
    return [c.mark for c in claims if not c.granted and grant(c, claims, memory)]


def test_the_largest_goes_first_and_small_ones_fill_the_gap():
    assert winners([claim(1, 3), claim(2, 6), claim(3, 2), claim(4, 1)]) == [2, 3]


@pytest.mark.parametrize(
    ("free", "in_use", "fits"),
    [(8, 0, True), (7, 0, False), (4, 4, True), (3, 4, False), (3, 6, False)],
)
def test_other_programs_and_promised_memory_both_count(free, in_use, fits):
    claims = [claim(1, 4, granted="a"), claim(2, 4)]
    assert bool(winners(claims, {"a": Memory(free, {1: in_use})})) == fits


def test_small_tests_share_a_device_so_that_a_whole_one_stays_free():
    claims = [claim(1, 2, granted="b"), claim(2, 2, on="ab")]
    assert (winners(claims), claims[1].granted) == ([2], ["b"])


@pytest.mark.parametrize(
    ("big", "memory"),
    [
        (claim(2, 8), PLENTY),
        (claim(2, 8), {"a": Memory(7, {})}),  # The driver does not say who uses what.
        (claim(2, 8, count=2, on="ab"), {"a": PLENTY["a"]}),  # This run sees one of its devices.
    ],
)
def test_memory_is_set_aside_for_a_test_that_was_often_overtaken(big, memory):
    big.overtaken = MAX_OVERTAKES - 1
    claims = [claim(1, 1, granted="a"), big, claim(3, 1), claim(4, 1)]
    assert winners(claims, memory) == [3]


def test_nothing_is_set_aside_where_other_programs_leave_too_little():
    claims = [claim(1, 8, overtaken=MAX_OVERTAKES), claim(2, 1)]
    assert winners(claims, {"a": Memory(5, {})}) == [2]


def sharing(free, used=()):
    """Devices a and b allocate from the host's memory, h."""
    return {"a": Memory(8, {}, "h"), "b": Memory(8, {}, "h"), "h": Memory(free, dict(used))}


@pytest.mark.parametrize(
    ("holder", "used", "free", "fits"),
    [
        ("h", 0, 7, True),
        ("h", 0, 6, False),
        ("bh", 0, 6, False),
        ("bh", 1, 6, True),
        ("abhh", 0, 9, False),
    ],
)
def test_all_leases_of_the_hosts_memory_add_up(holder, used, free, fits):
    claims = [claim(1, 3, granted=holder), claim(2, 4, on="ah")]
    claims[1].limits["h"] = 16
    assert bool(winners(claims, sharing(free, {1: used}))) == fits


@pytest.mark.parametrize(("free", "granted"), [(8, "abhh"), (7, "")])
def test_a_lease_takes_host_memory_for_each_of_its_devices(free, granted):
    both = claim(1, 4, count=2, on="abh")
    winners([both], sharing(free))
    assert both.granted == list(granted)


def test_a_cpu_run_makes_way_for_a_gpu_test_that_it_often_overtook():
    big = claim(2, 8, on="ah", overtaken=MAX_OVERTAKES - 1)
    claims = [claim(1, 1, granted="h"), big, claim(3, 1, on="h"), claim(4, 1, on="h")]
    memory = {"h": Memory(8, {})}
    assert [grant(waiter, claims, memory) for waiter in claims[2:]] == [True, False]


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_ends_with_no_over_commit_and_nobody_starved(seed):
    draw, workers = random.Random(seed), 8
    queue = [
        claim(mark, draw.choice([1, 1, 1, 2, 5, 8]), draw.choice([1, 1, 1, 2]), on="ab")
        for mark in range(300)
    ]
    claims, running, now, done = [], [], 0.0, 0
    while queue or claims:
        while queue and len(claims) < workers:
            claims.append(queue.pop())
        while marks := winners(claims):
            for mark in marks:
                heapq.heappush(running, (now + draw.uniform(0.1, 2), mark))
        for device in "ab":
            assert sum(c.size for c in claims if device in c.granted) <= 8
        assert all(len(c.granted) in (0, c.count) for c in claims)
        # Once it is due, only devices that it does not need can still go to others.
        assert all(c.overtaken <= MAX_OVERTAKES + 2 * workers for c in claims)
        now, finished = heapq.heappop(running)
        claims = [c for c in claims if c.mark != finished]
        done += 1
    assert done == 300
