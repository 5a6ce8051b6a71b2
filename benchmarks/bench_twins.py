"""Tokens a second of each family's twin with its drafter, on an emulated MI300X with graphs.

Each engine has one thread, and a process of its own. Requests are greedy, for 64 tokens after a
prompt of 20. The quickest of three rounds counts, prefill included. Memory is the peak of the
process, or of the largest of them on two GPUs.
"""

import os
import resource
import subprocess
import sys
import time

from testbed.engine import ENGINE_ENV, IN_PROCESS_ENV, tiny_engine_kwargs
from testbed.faults.entries import FAMILIES

LENGTH, BATCHES = 64, (1, 16)


def measure(entry):
    answer = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from vllm import LLM, SamplingParams

    kwargs = tiny_engine_kwargs(**entry.kwargs, dtype=entry.dtype)
    llm = LLM(entry.model(), speculative_config=entry.speculative_config(), **kwargs)
    params = SamplingParams(temperature=0, max_tokens=LENGTH, ignore_eos=True)

    def rate(requests, round):
        starts = (20 + 16 * round + 23 * number for number in range(requests))
        prompts = [{"prompt_token_ids": [*range(start, start + 20)]} for start in starts]
        begun = time.perf_counter()
        llm.generate(prompts, params, use_tqdm=False)
        return requests * LENGTH / (time.perf_counter() - begun)

    rates = [max(rate(requests, round) for round in range(3)) for requests in BATCHES]
    llm.llm_engine.engine_core.shutdown()
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    gb = max(resource.getrusage(who).ru_maxrss for who in users) * 1024 / 1e9
    print(*(f"{each:,.0f}" for each in rates), f"{gb:.1f}", sep=" | ", file=answer)


def main():
    print("| Twin | Drafter | Type | Alone | 16 at once | GB |\n|---|---|---|---|---|---|")
    run = [sys.executable, "-m", "interpreted_vllm", "run", "--gpu=mi300x", "--gpus=2", "--"]
    for name, entry in FAMILIES.items():
        options = {"env": os.environ | ENGINE_ENV | IN_PROCESS_ENV, "capture_output": True}
        done = subprocess.run([*run, sys.executable, __file__, name], text=True, **options)
        if done.returncode:
            sys.exit(done.stderr)
        print(f"| {name} | {entry.drafter} | {entry.dtype} | {done.stdout.strip()} |", flush=True)


if __name__ == "__main__":
    measure(FAMILIES[sys.argv[1]]) if sys.argv[1:] else main()
