"""How well leased tests of mixed sizes are packed onto one device.

The device is host memory capped at 8 units. Sizes are drawn from 1, 1, 2, 3, 4, 6 and 8 units and
durations from 0.5 to 1.5 s, with a fixed seed; the tests sleep, as one that waits for a GPU does.
They run under `-n 8`, enough workers for the smallest tests to fill the device.

The time is from the first test's start to the last one's end, so it holds every process start,
lease and report, but not the start of xdist's workers. The lower bound is the largest of: size
times duration over capacity; the total duration of tests too large to share with each other; the
longest test. Serial is the sum of the durations, as if running them one by one cost nothing more.
"""

import random
import tempfile
from pathlib import Path

from testbed.goals import print_table
from testbed.pytest_runs import run_pytest

CAPACITY, UNIT_GIB, WORKERS = 8, 0.125, 8
SIZES = (1, 1, 2, 3, 4, 6, 8)

TEST = """
@pytest.mark.device_memory(gib={gib})
def test_{index}():
    start = time.time()
    time.sleep({seconds})
    with open("times", "a") as file:
        print(start, time.time(), file=file)
"""


def measure(folder: Path, count: int) -> list[tuple[str, str, str, str, bool]]:
    draw = random.Random(0)
    tests = [(draw.choice(SIZES), draw.uniform(0.5, 1.5)) for _ in range(count)]
    source = [
        TEST.format(index=index, gib=size * UNIT_GIB, seconds=seconds)
        for index, (size, seconds) in enumerate(tests)
    ]
    (folder / "test_generated.py").write_text("import time, pytest\n" + "".join(source))
    run_pytest(
        folder,
        *("-p", "xdist.plugin", "-p", "accelerator_matrix._plugin", f"-n{WORKERS}"),
        *("--accelerator=cpu", "--start-method=fork", f"--device-memory-gib={CAPACITY * UNIT_GIB}"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    times = [float(word) for word in (folder / "times").read_text().split()]
    assert len(times) == 2 * count
    took = max(times) - min(times)
    serial = sum(seconds for _, seconds in tests)
    bound = max(
        sum(size * seconds for size, seconds in tests) / CAPACITY,
        sum(seconds for size, seconds in tests if size > CAPACITY / 2),
        max(seconds for _, seconds in tests),
    )
    what = f"{count} mixed-size leased tests on one device ({took:.1f} s)"
    return [
        (what, against, f"{took / seconds:.2f} times", goal, took / seconds <= limit)
        for against, seconds, goal, limit in (
            (f"The lower bound ({bound:.1f} s)", bound, "At most 1.25 times", 1.25),
            (f"Serial ({serial:.1f} s)", serial, "Faster", 1),
        )
    ]


if __name__ == "__main__":
    rows = []
    for count in (40, 400):
        with tempfile.TemporaryDirectory() as scratch:
            rows += measure(Path(scratch), count)
    print_table(rows)
