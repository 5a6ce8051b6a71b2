"""Memory and time of spec-decode-checks at ten times its default budget.

The engine is the package's toy, with 150,000 tokens: a real one would need hours on a CPU, and
either hands over the same 20 logprobs a position. Each size runs the sampling check in a new
process, whose own peak memory and CPU time are measured; the engine's process is not counted.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from spec_decode_checks import check
from spec_decode_checks._model.workload import SAMPLED_TOKENS
from testbed.goals import print_table

sys.path.append(str(Path(__file__).parents[1] / "packages/spec-decode-checks/tests"))


def measure(tokens):
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        check(
            "toy",
            {"length": 3},
            engine="toy_engine:ToyEngine",
            engine_kwargs={"vocabulary": 150_000},
            only=["sampling"],
            sampled_tokens=tokens,
            log=Path(folder, "log"),
        ).assert_lossless()
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main():
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        (short, _), (long, memory) = pool.map(measure, (SAMPLED_TOKENS, 10 * SAMPLED_TOKENS))
    what, against = f"Ten times the budget, {long:.1f} s", f"The default budget, {short:.1f} s"
    print_table(
        [
            (what, against, f"{long / short:.1f}", "Linear: about 10", long / short <= 12),
            ("Its peak memory", "-", f"{memory:.0f} MB", "Under 1 GB", memory < 1000),
        ]
    )


if __name__ == "__main__":
    main()
