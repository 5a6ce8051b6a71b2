"""The time of `--base main` on a harmless branch with a warm cache, against an earlier release.

That is b78aa15's `--quick` run on the same two trees, which it takes by PYTHONPATH. Both use the
Llama twin on an emulated MI300X, one after the other, and each is timed on its second run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testbed.goals import print_table
from testbed.vllm_source import checkout, edit

EARLIER, GOAL = "b78aa15", 0.6
HARMLESS = "v1/worker/gpu/sample/penalties.py", "int(prefill_lens.max())", "int(max(prefill_lens))"


def seconds(folder, *options, **variables):
    twin = subprocess.check_output(["interpreted-vllm", "tiny"], text=True).strip()
    command = ["interpreted-vllm", "run", "--gpu=mi300x", "--", sys.executable, "-P", "-m"]
    command += ["spec_decode_checks", "run", twin, *options]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", **variables}
    for _ in range(2):
        started = time.monotonic()
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return time.monotonic() - started


def main():
    with tempfile.TemporaryDirectory() as scratch:
        branch, base = checkout(Path(scratch, "branch")), Path(scratch, "base")
        shutil.copytree(branch / "vllm", base / "vllm")
        edit(branch, *HARMLESS)
        source = "packages/spec-decode-checks/src"
        archive = subprocess.check_output(["git", "archive", EARLIER, source])
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        sides = f"--candidate-env=PYTHONPATH={branch}", f"--reference-env=PYTHONPATH={base}"
        now = seconds(branch, "--base=main")
        then = seconds(scratch, "--quick", *sides, PYTHONPATH=f"{scratch}/{source}")
    measured = f"{now / then:.2f} ({now:.0f} s against {then:.0f} s)"
    print_table([("A clean branch", EARLIER, measured, str(GOAL), now <= GOAL * then)])


if __name__ == "__main__":
    main()
