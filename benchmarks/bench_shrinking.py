"""The time of a quick run that finds and shrinks a planted fault, against an earlier release.

Both run on today's emulated MI300X with the tiny model, one after the other, after a run that fills
the kernel cache. The earlier release has fewer checks, so today's is also timed with those alone.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import ENTRIES
from testbed.goals import print_table
from testbed.tiny_model import tiny_model

EARLIER, GOAL = "b78aa15", 0.5
FAULT, FINDING = "min-tokens-misses-the-bonus", "wrong-token-min-tokens-stop-token-ids-bonus"


def timed(report, *options, source=()):
    """The seconds, and the names of the checks."""
    command = ["interpreted-vllm", "run", "--gpu=mi300x", "--", sys.executable, "-m"]
    command += ["spec_decode_checks", "run", tiny_model().target, "--quick", f"--json={report}"]
    command += [f"--speculative-config={json.dumps(NGRAM)}", *options]
    command += [f"--engine-kwargs={json.dumps(tiny_engine_kwargs())}"]
    path = os.pathsep.join([*source, os.environ["PYTHONPATH"]])
    env = os.environ | ENGINE_ENV | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": path}
    started = time.monotonic()
    subprocess.run(command, env=env, capture_output=True)
    seconds, found = time.monotonic() - started, json.loads(report.read_bytes())
    report.unlink()
    assert [finding["id"] for finding in found["findings"]] == [FINDING]
    return seconds, {row["name"] for row in found["checks"]}


def main():
    with tempfile.TemporaryDirectory() as scratch, planted(*ENTRIES[FAULT].plugins):
        source, report = "packages/spec-decode-checks/src", Path(scratch, "report.json")
        archive = subprocess.check_output(["git", "archive", EARLIER, source])
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        timed(report)
        then, earlier_checks = timed(report, source=[f"{scratch}/{source}"])
        whole, checks = timed(report)
        same, _ = timed(report, f"--skip={','.join(checks - earlier_checks)}")
    print_table(
        [
            (name, EARLIER, f"{now / then:.2f} ({now:.0f} s against {then:.0f} s)", str(GOAL), met)
            for name, now in (("Every check", whole), ("The same checks", same))
            for met in [now <= GOAL * then]
        ]
    )


if __name__ == "__main__":
    main()
