"""Time per token on the emulated GPU, beside Triton's plain interpreter or another commit.

Each side is one engine with 3 n-gram drafts in float32, on one thread. The sides take turns at each
batch, so that a drift in the machine's speed meets both, and the quickest round of each counts,
prefill included. The plain interpreter (TRITON_INTERPRET=1) gets two rounds of two short requests.
Engines are eager, but for the side with graphs. The unchecked side has kernels without their bounds
checks, and leaves empty tensors as they are.

With BENCH_AGAINST=COMMIT, the other side is that commit's interpreted-vllm, on the same vLLM.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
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


def leave_memory_unchecked():
    from interpreted_vllm._device import calls
    from interpreted_vllm._kernels import bounds
    from interpreted_vllm._triton import backend

    bounds.check = calls.poison = lambda *_, **__: None
    digest = backend._translator_digest()
    backend._translator_digest = lambda: f"{digest}-unchecked"


def serve(model):
    """Answer each line of the standard input, a kind and a batch, with the time for a token."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from vllm import LLM, SamplingParams

    settings = {"kv_cache_memory_bytes": 2**29, "max_num_batched_tokens": 128, "max_num_seqs": 32}
    settings["enforce_eager"] = "BENCH_GRAPHS" not in os.environ
    if "BENCH_UNCHECKED" in os.environ:
        leave_memory_unchecked()
    llm = LLM(model, **tiny_engine_kwargs(**settings), speculative_config=dict(NGRAM))
    for kind, (requests, length) in map(json.loads, sys.stdin):
        prompts = [f"The value of the object {number} is the" for number in range(requests)]
        params = SamplingParams(max_tokens=length, ignore_eos=True, **KINDS[kind])
        start = time.perf_counter()
        llm.generate(prompts, params, use_tqdm=False)
        print((time.perf_counter() - start) * 1e3 / (requests * length), file=answers)


@contextmanager
def engine(model, variables):
    env = os.environ | ENGINE_ENV | IN_PROCESS_ENV | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([sys.executable, __file__, model], env=env, stderr=log, **pipes) as child,
    ):

        def milliseconds(kind, batch):
            print(json.dumps([kind, batch]), file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                log.seek(0)
                sys.exit(f"could not measure {model}:\n{log.read()}")
            return float(answer)

        yield milliseconds


def table(title, model, batches, rounds, **others):
    """`others` has the variables of the side to compare with, if there is one."""
    print(f"\n{title}, in milliseconds a token")
    print("| Kind | Requests | Emulated GPU |", *(f"{name} | Ratio |" for name in others))
    with ExitStack() as stack:
        sides = [stack.enter_context(engine(model, env)) for env in ({}, *others.values())]
        for kind, batch in itertools.product(KINDS, batches):
            times = [[side(kind, batch) for side in sides] for _ in range(rounds)]
            ours, *rest = map(min, zip(*times, strict=True))
            beside = (f"{other:.3g} | {ours / other:.3g} |" for other in rest)
            print(f"| {kind} | {batch[0]} | {ours:.3g} |", *beside, flush=True)


def against(commit, model):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, SOURCE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        path = os.pathsep.join([f"{folder}/{SOURCE}", os.environ["PYTHONPATH"]])
        # The tiny model needs no torchvision, and not every commit can import PyPI's.
        hide = "import sys; sys.modules['torchvision'] = None"
        Path(folder, SOURCE, "sitecustomize.py").write_text(hide)
        table("The tiny model", model, [SMALL, FULL], 8, **{commit: {"PYTHONPATH": path}})


def main():
    if not os.environ.get("INTERPRETED_VLLM"):
        sys.exit("could not measure: run this under `interpreted-vllm run`")
    tiny = tiny_model().target
    if commit := os.environ.get("BENCH_AGAINST"):
        against(commit, tiny)
        return
    table("The tiny model, 8 tokens", tiny, [SHORT], 2, Plain={"TRITON_INTERPRET": "1"})
    table("The tiny model", tiny, [SMALL, FULL], 8, Unchecked={"BENCH_UNCHECKED": "1"})
    table("The tiny model", tiny, [SMALL, FULL], 8, Graphs={"BENCH_GRAPHS": "1"})
    table("SmolLM2-135M", SMOLLM2, [SHORT, FULL], 2)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(sys.argv[1])
    else:
        main()
