"""A twin of each model type that vLLM and transformers both implement, compared between them."""

import argparse
import multiprocessing
import os
import re
import resource
import statistics
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from testbed.agreement import logprob_gaps, rounding_gaps
from testbed.engine import ENGINE_ENV, GRAPHS, IN_PROCESS_ENV, tiny_engine_kwargs

LOGS = Path("reports/twins")
MOST_GB = 2
FLOAT32_GAP, TIMES_ITS_OWN_ROUNDING = 1e-4, 2
TOP = 5
DIFFERS = "^differs"
_SPARSE = "Its sparse attention needs AITER."
_COHERE = "vLLM's window is one token longer, on purpose."
# What is seen of each type that does not agree, and why.
CAUSES = {
    "cohere2": (DIFFERS, _COHERE),
    "cohere2_moe": (DIFFERS, _COHERE),
    "deepseek_v32": ("requires AITER", _SPARSE),
    "deepseek_v4": ("does not support", "Its router is a compiled operation without a reference."),
    "flint": ("flashinfer", "It needs FlashInfer, and so an NVIDIA GPU."),
    "gemma2": (DIFFERS, "bugs/vllm-0.36/rocm_attention_ignores_the_softcap.py"),
    "gemma3n_text": (DIFFERS, "bugs/vllm-0.36/gemma3n_text_lacks_its_layer_embeddings.py"),
    "glm_moe_dsa": ("requires AITER", _SPARSE),
    "hy_v4": ("no valid sparse MLA", _SPARSE),
    "inkling_text": (
        "no attribute",
        "transformers writes no text-only checkpoint that vLLM reads.",
    ),
    "laguna": ("not initialized", "bugs/vllm-0.36/laguna_drops_its_routing_bias.py"),
    "mimo_v2_flash": (DIFFERS, "vLLM's window is one token shorter than transformers'."),
}
# Whatever the model's type, vLLM computes a part of these in bfloat16.
DTYPES = dict.fromkeys(("apertus", "deepseek_v4", "ergo"), ("bfloat16",))
# The first that vLLM takes is used.
USUAL_DTYPES = ("float32", "float16", "bfloat16")


class Outcome(NamedTuple):
    agrees: bool
    seen: str
    has_booted: bool = True
    gb: float = 0.0


def model_types():
    """One for each architecture, but for those that vLLM runs through transformers' own code."""
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as NAMES
    from vllm.model_executor.models.registry import _TEXT_GENERATION_MODELS

    both = {*NAMES.values()} & _TEXT_GENERATION_MODELS.keys()
    return sorted(getattr(transformers, name).config_class.model_type for name in both)


def _usual(gaps):
    """The mean, less one position's worth, at which rounding may have chosen another expert."""
    return statistics.mean(sorted(gaps)[:-TOP])


def _compare(model_type, dtype, folder):
    from vllm import LLM, SamplingParams

    from interpreted_vllm._tiny.folder import twin_folder

    twin = str(twin_folder(model_type, Path(folder, model_type)))
    # Some types have a tokenizer class of their own in vLLM.
    llm = LLM(twin, **tiny_engine_kwargs(**GRAPHS, dtype=dtype, tokenizer_mode="hf"))
    # The longer prompts are chunked, share a prefix, and pass the twin's window.
    prompts = [{"prompt_token_ids": list(range(20, end))} for end in (23, 60, 95)]
    params = SamplingParams(temperature=0, max_tokens=12, logprobs=TOP, ignore_eos=True)
    outputs = llm.generate(prompts, params, use_tqdm=False)
    gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    gaps = logprob_gaps(twin, outputs)
    if dtype == "float32":
        kind, gap, limit = "largest", max(gaps), FLOAT32_GAP
    else:
        own = _usual(rounding_gaps(twin, outputs, dtype))
        kind, gap, limit = "mean", _usual(gaps), TIMES_ITS_OWN_ROUNDING * own
    seen = f"{'agrees' if gap <= limit else 'differs'}: {kind} gap {gap:.1e}, limit {limit:.1e}"
    return Outcome(gap <= limit, seen, gb=gb)


def _in_this_process(results, model_type, dtype, folder):
    with (LOGS / f"{model_type}.{dtype}.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        results.send(_compare(model_type, dtype, folder))
    except Exception as error:
        traceback.print_exc()
        results.send(Outcome(False, " ".join(repr(error).split())[:200], has_booted=False))


def _try(context, model_type, folder):
    for dtype in DTYPES.get(model_type, USUAL_DTYPES):
        results, theirs = context.Pipe()
        process = context.Process(target=_in_this_process, args=(theirs, model_type, dtype, folder))
        process.start()
        theirs.close()
        try:
            outcome = results.recv()
        except EOFError:
            outcome = Outcome(False, "its process died", has_booted=False)
        process.join()
        if outcome.has_booted or model_type in CAUSES:
            break
    return dtype, outcome


def main():
    parser = argparse.ArgumentParser(prog="nox -s twins --", description=__doc__)
    parser.add_argument("types", nargs="*", metavar="TYPE", help="(default: all)")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    os.environ.update(ENGINE_ENV | IN_PROCESS_ENV)
    LOGS.mkdir(parents=True, exist_ok=True)
    # vLLM is imported once, and each boot forked from that.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["vllm.entrypoints.llm", "vllm.v1.worker.gpu.model_runner"])
    types, surprises, agreeing = options.types or model_types(), [], 0
    print("| Type | dtype | GB | Result | Cause |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda model_type: _try(context, model_type, folder), types)
        for model_type, (dtype, outcome) in zip(types, outcomes, strict=True):
            expected, cause = CAUSES.get(model_type, ("^agrees", ""))
            if not re.search(expected, outcome.seen) or outcome.gb > MOST_GB:
                surprises.append(model_type)
            agreeing += outcome.agrees
            cells = (model_type, dtype, f"{outcome.gb:.2f}", outcome.seen, cause)
            print("|", " | ".join(cells), "|", flush=True)
    print(f"\n{agreeing} of {len(types)} agree. Logs: {LOGS}")
    return f"Not as expected: {', '.join(surprises)}" if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
