"""Tokens a second under interpreted-vllm, beside Triton's plain interpreter (TRITON_INTERPRET=1).

Each side is one engine with 3 n-gram drafts, on one thread. It answers a few requests to warm up,
and is then timed on a batch, prefill included. The plain interpreter would need many minutes for a
full batch, so the ratio is taken on two short requests, and ours on a full batch stands beside it.
"""

import json
import os
import subprocess
import sys
import time

from testbed.engine import ENGINE_ENV, IN_PROCESS_ENV, NGRAM, tiny_engine_kwargs
from testbed.tiny_model import tiny_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.8, "logprobs": 20, "seed": 0}}
SMALL, FULL = (2, 8), (28, 32)  # requests, and tokens for each


def measure(model, batches):
    from vllm import LLM, SamplingParams

    settings = {"kv_cache_memory_bytes": 2**29, "max_num_batched_tokens": 128, "max_num_seqs": 32}
    llm = LLM(model, **tiny_engine_kwargs(**settings), speculative_config=dict(NGRAM))

    def rate(requests, length, fields):
        prompts = [f"The value of the object {number} is the" for number in range(requests)]
        params = SamplingParams(max_tokens=length, ignore_eos=True, **fields)
        start = time.perf_counter()
        llm.generate(prompts, params, use_tqdm=False)
        return requests * length / (time.perf_counter() - start)

    for fields in KINDS.values():
        rate(2, 2, fields)
    return {kind: [rate(*batch, fields) for batch in batches] for kind, fields in KINDS.items()}


def in_child(model, batches, plain):
    env = os.environ | ENGINE_ENV | IN_PROCESS_ENV | {"TRITON_INTERPRET": str(int(plain))}
    command = [sys.executable, __file__, model, json.dumps(batches)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"could not measure {model}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    if not os.environ.get("INTERPRETED_VLLM"):
        sys.exit("could not measure: run this under `interpreted-vllm run`")
    print("| Model | Requests | Plain, 2 requests | Ours, 2 requests | Ratio | Ours, 28 requests |")
    print("|---|---|---|---|---|---|")
    tiny = tiny_model().target
    plain, ours = in_child(tiny, [SMALL], plain=True), in_child(tiny, [SMALL, FULL], plain=False)
    for kind, (small, full) in ours.items():
        [base] = plain[kind]
        print(f"| Tiny | {kind} | {base:.1f} | {small:.0f} | {small / base:.0f} | {full:.0f} |")
    for kind, (small, full) in in_child(SMOLLM2, [SMALL, FULL], plain=False).items():
        print(f"| SmolLM2-135M | {kind} | | {small:.0f} | | {full:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print("", json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))), sep="\n")
    else:
        main()
