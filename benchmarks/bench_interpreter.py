"""Time per token on the emulated GPU, beside Triton's plain interpreter or another commit.

Each side is one engine with 3 n-gram drafts in float32, on one thread. It answers each batch six
times, and the quickest round counts, prefill included. The plain interpreter
(TRITON_INTERPRET=1) gets one round of two short requests, as it would need many minutes for more.

With BENCH_AGAINST=COMMIT, the other side is that commit's interpreted-vllm, on the same vLLM.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testbed.engine import ENGINE_ENV, IN_PROCESS_ENV, NGRAM, tiny_engine_kwargs
from testbed.tiny_model import tiny_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = "packages/interpreted-vllm/src"
KINDS = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 0.8, "logprobs": 20, "seed": 0},
    "top-k and top-p": {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "seed": 0},
}
SHORT, SMALL, FULL = (2, 8), (2, 32), (28, 32)  # requests, and tokens for each


def measure(model, batches, rounds):
    from vllm import LLM, SamplingParams

    settings = {"kv_cache_memory_bytes": 2**29, "max_num_batched_tokens": 128, "max_num_seqs": 32}
    llm = LLM(model, **tiny_engine_kwargs(**settings), speculative_config=dict(NGRAM))

    def milliseconds(requests, length, fields):
        prompts = [f"The value of the object {number} is the" for number in range(requests)]
        params = SamplingParams(max_tokens=length, ignore_eos=True, **fields)
        start = time.perf_counter()
        llm.generate(prompts, params, use_tqdm=False)
        return (time.perf_counter() - start) * 1e3 / (requests * length)

    return {
        f"{kind} | {batch[0]}": min(milliseconds(*batch, fields) for _ in range(rounds))
        for kind, fields in KINDS.items()
        for batch in batches
    }


def in_child(model, batches, rounds=6, **variables):
    env = os.environ | ENGINE_ENV | IN_PROCESS_ENV | variables
    command = [sys.executable, __file__, json.dumps([model, batches, rounds])]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"could not measure {model}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def print_table(title, ours, other_name="", other=None):
    print(f"\n{title}, in milliseconds a token")
    print("| Kind | Requests | Emulated GPU |" + f" {other_name} | Ratio |" * bool(other))
    for row, time_taken in ours.items():
        beside = f" {other[row]:.3g} | {time_taken / other[row]:.3g} |" if other else ""
        print(f"| {row} | {time_taken:.3g} |{beside}", flush=True)


def against(commit, model):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, SOURCE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        path = os.pathsep.join([f"{folder}/{SOURCE}", os.environ["PYTHONPATH"]])
        # The tiny model needs no torchvision, and not every commit can import PyPI's.
        hide = "import sys; sys.modules['torchvision'] = None"
        Path(folder, SOURCE, "sitecustomize.py").write_text(hide)
        other = in_child(model, [SMALL, FULL], PYTHONPATH=path)
    print_table("The tiny model", in_child(model, [SMALL, FULL]), commit, other)


def main():
    if not os.environ.get("INTERPRETED_VLLM"):
        sys.exit("could not measure: run this under `interpreted-vllm run`")
    tiny = tiny_model().target
    if commit := os.environ.get("BENCH_AGAINST"):
        against(commit, tiny)
        return
    plain = in_child(tiny, [SHORT], rounds=1, TRITON_INTERPRET="1")
    print_table("The tiny model, 8 tokens", in_child(tiny, [SHORT]), "Plain", plain)
    print_table("The tiny model", in_child(tiny, [SMALL, FULL]))
    print_table("SmolLM2-135M", in_child(SMOLLM2, [SHORT, FULL], rounds=2))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print("", json.dumps(measure(*json.loads(sys.argv[1]))), sep="\n")
    else:
        main()
