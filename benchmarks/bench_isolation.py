"""What one isolated test costs, beside spawn, pytest-isolated and pytest-forked.

Each generated test writes down the time at which it ran. The cost of a test is the gap between two
that follow each other, which holds everything: starting the process, the test, the reports, the
exit and the search for descendants. What a run pays once, such as the forkserver's own import of
vLLM, is printed apart. The sides take turns, and each figure is the median gap over all rounds.

The peers are installed into a temporary folder: pytest-isolated with one group for each test, and
pytest-forked together with pytest 8, on which both sides of that row run.

Run it on an idle machine. Taking turns does not cancel load here: each of our tests has a session
of its own, and Linux shares a busy CPU between sessions, which favours us over the peers.
"""

import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from testbed.engine import ENGINE_ENV
from testbed.goals import print_table
from testbed.pytest_runs import install_beside, run_pytest

TEST = """
@pytest.mark.{marker}
def test_{index}():
    {body}
    with open("times", "a") as file:
        print(time.time(), file=file)
"""
OURS = "-p accelerator_matrix._plugin"


class Timings:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._gaps: dict[str, list[float]] = defaultdict(list)
        self.until_first_test: dict[str, float] = {}

    def run(self, side: str, marker: str, body: str, count: int, options: str, path="") -> None:
        folder = Path(tempfile.mkdtemp(dir=self._root))
        tests = [
            TEST.format(marker=marker.format(index=index), index=index, body=body)
            for index in range(count)
        ]
        (folder / "test_generated.py").write_text("import time, pytest\n" + "".join(tests))
        started = time.time()
        run_pytest(
            folder,
            PYTEST_ADDOPTS=options,
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PYTHONPATH=path,
            **ENGINE_ENV,
        )
        times = [float(line) for line in (folder / "times").read_text().split()]
        assert len(times) == count
        self._gaps[side] += [later - earlier for earlier, later in itertools.pairwise(times)]
        self.until_first_test[side] = times[0] - started

    def __getitem__(self, side: str) -> float:
        return statistics.median(self._gaps[side])


def main(root: Path) -> None:
    isolated = install_beside(root / "isolated", "pytest-isolated==0.6.0")
    pytest_8 = install_beside(root / "forked", "pytest==8.4.2", "pytest-forked==1.7.5")
    cost = Timings(root)

    body = "from vllm import LLM"
    preload = "-o forkserver_preload=vllm.entrypoints.llm"
    for _ in range(2):
        cost.run("forkserver", "isolated", body, 20, f"{OURS} --start-method=forkserver {preload}")
        cost.run("spawn", "isolated", body, 3, f"{OURS} --start-method=spawn")
        marker = "isolated(group='{index}')"
        cost.run("pytest-isolated", marker, body, 3, "-p pytest_isolated.plugin", isolated)
    for _ in range(10):
        cost.run("fork", "isolated", "pass", 100, f"{OURS} --start-method=fork", pytest_8)
        cost.run("pytest-forked", "forked", "pass", 100, "-p pytest_forked", pytest_8)

    preloaded = cost["forkserver"]
    rows = [
        (
            f"An isolated test that imports vLLM, preloaded forkserver ({preloaded:.3f} s)",
            f"{name} ({cost[side]:.1f} s)",
            f"{cost[side] / preloaded:.0f} times faster",
            "30 times faster",
            cost[side] / preloaded >= 30,
        )
        for side, name in (("spawn", "The same under spawn"), ("pytest-isolated",) * 2)
    ]
    ratio = cost["fork"] / cost["pytest-forked"]
    rows.append(
        (
            f"An empty isolated test under fork ({cost['fork'] * 1000:.1f} ms)",
            f"pytest-forked, on pytest 8 ({cost['pytest-forked'] * 1000:.1f} ms)",
            f"{ratio:.2f} times",
            "No slower",
            ratio <= 1,
        )
    )
    print(f"The forkserver's first test ran after {cost.until_first_test['forkserver']:.1f} s.\n")
    print_table(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
