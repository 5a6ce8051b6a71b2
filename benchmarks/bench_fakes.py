"""What it costs to add and remove a fake, against one `entry_points()` query.

Each round times three things in turn, so that load affects them alike: a query with warm caches
and no scope open, a scope with one fake on its own, and the same inside an open scope (as under
pytest, where one scope surrounds the run). A ratio is the quotient of two medians.

A query grows with the number of installed distributions and a fake does not, so the ratio depends
on the environment. The table gives that number.
"""

import time
from collections.abc import Callable
from importlib.metadata import distributions, entry_points
from statistics import median

from entrypoint_fakes import FakeEntryPoints
from testbed.goals import print_table

ROUNDS = 200
GOAL = 1.0


def query() -> None:
    entry_points(group="vllm.general_plugins")


def add_and_remove() -> None:
    with FakeEntryPoints() as fakes:
        fakes.add("vllm.general_plugins", "fake", "json:loads")


def seconds(action: Callable[[], None]) -> float:
    action()  # Warms the caches that the previous action has displaced.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    queries, alone, nested = [], [], []
    for _ in range(ROUNDS):
        queries.append(seconds(query))
        alone.append(seconds(add_and_remove))
        with FakeEntryPoints():
            nested.append(seconds(add_and_remove))

    installed = len(list(distributions()))
    against = (
        f"One `entry_points()` query, {installed} distributions ({median(queries) * 1e3:.2f} ms)"
    )
    rows = []
    for how, times in [("as in a pytest run", nested), ("as the only scope", alone)]:
        what = f"Adding and removing a fake, {how} ({median(times) * 1e3:.2f} ms)"
        ratio = median(times) / median(queries)
        rows.append((what, against, f"{ratio:.2f}", f"At most {GOAL:g}", ratio <= GOAL))
    print_table(rows)


if __name__ == "__main__":
    main()
