"""What the packages' plugins add to a pytest run that does not use them.

One empty test runs with those plugins on, and with them turned off by `-p no:NAME`. Every other
plugin in the environment is turned off on both sides, since their cost would flatter the ratio.
The sides take turns, in alternating order, and the figure is the median ratio of a pair's times.
"""

import importlib.metadata
import statistics
import tempfile
import time
from pathlib import Path

from testbed.goals import print_table
from testbed.pytest_runs import run_pytest

PACKAGES = ("accelerator-matrix", "determinism-kwargs", "entrypoint-fakes", "spec-decode-checks")
PAIRS = 60


def timed(folder: Path, plugins_off: set[str]) -> float:
    started = time.perf_counter()
    run_pytest(folder, *(f"-pno:{name}" for name in sorted(plugins_off)))
    return time.perf_counter() - started


def main(folder: Path) -> None:
    installed = importlib.metadata.entry_points(group="pytest11").names
    ours = {
        plugin.name
        for package in PACKAGES
        for plugin in importlib.metadata.distribution(package).entry_points.select(group="pytest11")
    }
    (folder / "test_empty.py").write_text("def test_empty():\n    pass\n")
    sides = {"on": installed - ours, "off": installed}
    timed(folder, sides["on"])  # Fills the bytecode caches.
    pairs = [
        {side: timed(folder, sides[side]) for side in sorted(sides, reverse=bool(index % 2))}
        for index in range(PAIRS)
    ]
    ratio = statistics.median(pair["on"] / pair["off"] for pair in pairs)
    on, off = (statistics.median(pair[side] for pair in pairs) * 1000 for side in sides)
    what = f"An empty pytest run with all the packages installed ({on:.0f} ms)"
    against = f"The same with their plugins off ({off:.0f} ms)"
    print(f"Plugins: {', '.join(sorted(ours))}.\n")
    print_table([(what, against, f"{ratio:.3f} times", "At most 1.05 times", ratio <= 1.05)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
