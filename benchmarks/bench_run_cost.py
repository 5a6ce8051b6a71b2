"""The engine time of a default and of a quick run, against those of the first release.

That release sent no output over 64 tokens, no stream and no second turn. Both check the tiny model
on the same engine. Engine time is what `LLMEngine` spends on taking requests and on steps.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from entrypoint_fakes import FakeEntryPoints
from testbed.engine import ENGINE_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REPAIRS
from testbed.tiny_model import tiny_model

FIRST_RELEASE = "f4a72dc"
GOAL = 2
SOURCE = "packages/spec-decode-checks/src"
ROOT = Path(__file__).parents[1]
STOPWATCH = """
import os, time

def register():
    from vllm.v1.engine.llm_engine import LLMEngine

    times = open(os.environ["ENGINE_TIMES"], "a", buffering=1)

    def timed(method):
        def run(*args, **kwargs):
            start = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                print(time.perf_counter() - start, file=times)
        return run

    LLMEngine.step, LLMEngine.add_request = timed(LLMEngine.step), timed(LLMEngine.add_request)
"""


def engine_seconds(source, folder, *options):
    times = folder / "times"
    times.write_text("")
    paths = os.pathsep.join([str(source / SOURCE), os.environ.get("PYTHONPATH", "")])
    engine = json.dumps(tiny_engine_kwargs(reasoning_parser="deepseek_r1"))
    command = [sys.executable, "-m", "spec_decode_checks", "run", tiny_model().target, *options]
    command += ["--speculative-config", json.dumps(NGRAM), "--engine-kwargs", engine]
    env = os.environ | {"PYTHONPATH": paths, "ENGINE_TIMES": str(times)}
    subprocess.run([*command, "--log", folder / "log"], env=env, check=True, capture_output=True)
    return sum(map(float, times.read_text().split()))


def main():
    os.environ.update(ENGINE_ENV)
    print("| What | Against the first release | Ratio | Goal | Met |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, planted(*REPAIRS), FakeEntryPoints() as fakes:
        fakes.add_module("stopwatch", STOPWATCH)
        fakes.add("vllm.general_plugins", "stopwatch", "stopwatch:register")
        folder = Path(scratch)
        old = subprocess.check_output(["git", "archive", FIRST_RELEASE, SOURCE], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=old, cwd=folder, check=True)
        for name, options in (("A default run", ()), ("A quick run", ("--quick",))):
            then, now = (engine_seconds(source, folder, *options) for source in (folder, ROOT))
            ratio = now / then
            met = "yes" if ratio <= GOAL else "no"
            print(f"| {name}, {now:.0f} s | {then:.0f} s | {ratio:.2f} | At most {GOAL} | {met} |")


if __name__ == "__main__":
    main()
