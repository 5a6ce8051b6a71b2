"""Three questions that otherwise wait for CI, answered on official vLLM and an emulated GPU."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from testbed.vllm_source import checkout, edit

REPORTS = Path("reports/demo").resolve()
SLIP = "v1/worker/gpu/sample/penalties.py", "logits -= pres_penalty", "logits += pres_penalty"
CHECKS = "greedy,logprobs,penalties,stop-tokens,sampling"


def main():
    REPORTS.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"  # two engines share the cores
    started = time.monotonic()
    twin = subprocess.check_output(["interpreted-vllm", "tiny"], text=True).strip()
    with ThreadPoolExecutor(2) as pool:
        of_the_branch = pool.submit(branch, twin)
        for story in (pool.submit(rocm), pool.submit(speculation, twin), of_the_branch):
            print(story.result(), flush=True)
    print(f"That took {time.monotonic() - started:.0f} s. The reports are pages in {REPORTS}.")


def rocm():
    test = ["pytest", "-q", "--tb=line", "--disable-warnings", "demo/test_fp8_scales.py"]
    return "".join(
        ["== Why is my test red on AMD alone?\n", on("h100", test, [0]), on("mi300x", test, [1])]
    )


def speculation(twin):
    config = {"method": "draft_model", "model": twin, "num_speculative_tokens": 3}
    options = ["--speculative-config", json.dumps(config), "--quick", "--only", CHECKS]
    # Broken would be a result too: this vLLM may have a bug.
    told = on("mi300x", check(twin, "speculation", *options), [0, 1])
    return f"== Is speculation lossless?\n{told}"


def branch(twin):
    with tempfile.TemporaryDirectory() as folder:
        edit(checkout(Path(folder)), *SLIP)
        told = on("mi300x", check(twin, "branch", "--base", "main", "--only", CHECKS), [1], folder)
    return f"== Did my branch break anything? It has one wrong sign in a Triton kernel.\n{told}"


def check(twin, name, *options):
    return ["spec-decode-checks", "run", twin, *options, f"--html={REPORTS / name}.html"]


def on(gpu, command, statuses, folder=None):
    command = ["interpreted-vllm", "run", "--gpu", gpu, "--", *command]
    print(f"Running {shlex.join(command[:7])} ...", file=sys.stderr, flush=True)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{done.stdout}{done.stderr}\nThat should have exited with {statuses[0]}.")
    return f"\n$ {shlex.join(command)}\n{done.stdout}\n"


if __name__ == "__main__":
    main()
