"""A lane with a warm environment, against the same lane without xdist.

Method: `ci/nox -s LANE` is timed from start to exit, as it is and with `-n 0`, for the spawn lane
of the hardware at hand, or of the emulated GPU. An untimed run first installs the environment and
trains the tiny model. The sides alternate, and each round swaps which goes first. Both must pass
the same tests.

No timed run may call an installer. Nor may the lane boot an engine that no test asked for: in a
run that only collects the tests, Python's import profile must show neither vLLM nor torch.

With no arguments this is the whole lane, twice. Other arguments go to pytest and narrow it.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from accelerator_matrix._devices import detect_accelerator, emulated_gpu
from accelerator_matrix._matrix.outcomes import read_reports
from testbed.goals import print_table
from testbed.snapshot import ROOT
from testbed.tiny_model import tiny_model

LANE = f"{detect_accelerator()}-spawn"
EMULATE = ["--emulate"] if emulated_gpu() else []


class Run(NamedTuple):
    seconds: float
    output: str
    outcomes: dict[str, str]


def run_lane(*arguments: str, **env: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "junit.xml")
        command = [ROOT / "ci/nox", "-s", LANE, "--", *EMULATE]
        command += [f"--junitxml={report}", *arguments]
        start = time.perf_counter()
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        output = done.stdout + done.stderr
        if done.returncode:
            sys.exit(f"{output}\n{LANE} failed, so its time means nothing")
        [outcomes] = read_reports([report]).values()
        return Run(seconds, output, outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=1, metavar="N")
    options, selection = parser.parse_known_args()

    tiny_model()
    for name in ("PYTHONPATH", "INTERPRETED_VLLM"):  # They are for this script. A user has neither.
        os.environ.pop(name, None)
    collection = run_lane("--collect-only", "--capture=no", PYTHONPROFILEIMPORTTIME="1").output
    if not re.search(r"(?m)\| +pytest$", collection):
        sys.exit("the import profile is missing from the lane's output")
    imports = len(re.findall(r"(?m)\| +(?:vllm|torch)$", collection))

    runs: dict[str, list[Run]] = {"auto": [], "0": []}
    for number in range(options.rounds):
        for workers in sorted(runs, reverse=bool(number % 2)):
            runs[workers].append(run_lane("-n", workers, *selection))
    every = [*runs["auto"], *runs["0"]]
    if any(run.outcomes != every[0].outcomes for run in every):
        sys.exit("the two sides did not have the same tests and outcomes")
    parallel, serial = (sum(run.seconds for run in side) / len(side) for side in runs.values())
    installs = sum(len(re.findall(r"(?m)^nox > \S*uv (?:venv|pip)", run.output)) for run in every)

    what = f"{LANE}, warm, {len(every[0].outcomes)} tests ({parallel:.0f} s)"
    against, ratio = f"The same without xdist ({serial:.0f} s)", parallel / serial
    print_table(
        [
            (what, against, f"{ratio:.2f} times the time", "Below 1", ratio < 1),
            ("Installs in a warm lane", "-", str(installs), "0", installs == 0),
            ("Imports of vLLM or torch outside tests", "-", str(imports), "0", imports == 0),
        ]
    )


if __name__ == "__main__":
    main()
