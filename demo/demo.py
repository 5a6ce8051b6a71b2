"""Three ways in which engine tests break between accelerators, on real vLLM and a real model."""

import importlib.metadata
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from determinism_kwargs import determinism_kwargs
from entrypoint_fakes import FakeEntryPoints
from spec_decode_checks import assert_logprobs_match, check
from testbed.engine import ENGINE_ENV, IN_PROCESS_ENV, NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.forcing import FORCE_TOKEN, GROUP
from testbed.tiny_model import tiny_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINE = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_batched_tokens": 64,
    "max_num_seqs": 16,
    "kv_cache_memory_bytes": 2**28,
    "gpu_memory_utilization": 0.2,
}
IN_BFLOAT16 = tiny_engine_kwargs(dtype="bfloat16")
PROMPT = "One fish, two fish, red fish, blue fish. One fish, two fish,"
FORCED_TOKEN = 17  # "!"
CHECKS = "greedy,stop-tokens,min-tokens"
REPORTS = Path("reports/demo")
LOG = REPORTS / "engines.log"
SECONDS_BETWEEN_DOTS = 3


def main():
    REPORTS.mkdir(parents=True, exist_ok=True)
    LOG.write_bytes(b"")
    os.environ.update({k: v for k, v in ENGINE_ENV.items() if not k.endswith("NUM_THREADS")})
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # two engines share the cores
    # vLLM leaves its workers' shared memory for Python to remove, which says so at exit.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{MODEL} on real vLLM. Engine logs: {LOG}")
    started = time.monotonic()
    entry_points()
    logprobs()
    with own_processes(1) as child:
        # Each of these two steps keeps about one core busy.
        budget = child.submit(budget_report)
        whole_report()
        token_budget(budget)
    batch_noise()
    print(f"\nThat took {time.monotonic() - started:.0f} s.")


def entry_points():
    print("\n1. A logits processor that forces '!', for a spawned worker")
    lost, found = in_own_processes((forced_text, "monkeypatch"), (forced_text, "fake"))
    print(f"   monkeypatched entry point: {lost!r}")
    print(f"   entrypoint-fakes:          {found!r}")
    assert set(found) == {"!"} != set(lost)


def logprobs():
    print("\n2. Logprobs with and without speculation")
    settings = determinism_kwargs()
    cuda, rocm = (determinism_kwargs(platform=name) for name in ("cuda", "rocm"))
    print(f"   determinism_kwargs(): {cuda} on CUDA, {rocm} on ROCm")
    (reference, _), (candidate, accepted) = in_own_processes(
        (greedy_outputs, settings), (greedy_outputs, settings | {"speculative_config": NGRAM})
    )
    assert_logprobs_match(reference, candidate)
    assert accepted
    print(f"   tokens, ranks and logprobs match, with {accepted} draft tokens accepted")


def token_budget(future):
    print("\n4. The token budget, with the old profile-run bug planted")
    [report] = results(future)
    [finding] = report.findings
    print(f"   {report.verdict}: {finding.message}")


def batch_noise():
    print("\n5. A tiny model in bfloat16, with nothing planted")
    [model] = in_own_processes((tiny_model,))
    found, report = in_own_processes((probed, model.target), (noisy_report, model.target))
    gap = found["trials"][0]["gaps"]["batch"]
    print(f"   another batch moves a logprob by {gap:.2g}")
    print(f"   determinism-kwargs probe: {found['kwargs'] | found['env']} stops that")
    print(f"   spec-decode-checks, without those settings: {report.verdict}")
    assert (gap > 0, found["status"], report.verdict) == (True, "found", "lossless")


def probed(model):
    file = REPORTS / "determinism.json"
    options = ["--engine-kwargs", json.dumps(IN_BFLOAT16), "--json", file]
    command = [sys.executable, "-m", "determinism_kwargs", "probe", model, *options]
    subprocess.run(command, check=True)
    return json.loads(file.read_text("utf-8"))


def noisy_report(model):
    only = ["greedy", "logprobs", "sampling"]
    return check(model, NGRAM, engine_kwargs=IN_BFLOAT16, only=only, quick=True, log=LOG)


def whole_report():
    print(f"\n3. spec-decode-checks --quick --only {CHECKS}, with nothing planted")
    options = {
        "--speculative-config": json.dumps(NGRAM),
        "--engine-kwargs": json.dumps(ENGINE),
        "--only": CHECKS,
        "--shrink-minutes": 0,
        "--log": LOG,
        "--html": REPORTS / "report.html",
    }
    command = [sys.executable, "-m", "spec_decode_checks", "run", MODEL, "--quick"]
    done = subprocess.run([*command, *(f"{name}={value}" for name, value in options.items())])
    # A verdict of broken is a result: this vLLM may have a bug.
    if done.returncode not in (0, 1):
        sys.exit(done.returncode)
    print(f"As a page: {options['--html']}")


def in_own_processes(*calls):
    """Run each (function, *arguments) at once."""
    with own_processes(len(calls)) as children:
        return results(*(children.submit(*call) for call in calls))


def own_processes(count):
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, spawn, write_to_log, max_tasks_per_child=1)


def results(*futures):
    print("   running vLLM ", end="", flush=True)
    while wait(futures, SECONDS_BETWEEN_DOTS).not_done:
        print(".", end="", flush=True)
    print()
    return [future.result() for future in futures]


def write_to_log():
    with LOG.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def forced_text(means):
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    from vllm import LLM, SamplingParams

    real = importlib.metadata.entry_points

    def entry_points(**query):
        if means == "monkeypatch" and query.get("group") == GROUP:
            return [importlib.metadata.EntryPoint("force", FORCE_TOKEN, GROUP)]
        return real(**query)

    with FakeEntryPoints() as fakes, mock.patch("importlib.metadata.entry_points", entry_points):
        if means == "fake":
            fakes.add(GROUP, "force", FORCE_TOKEN)
        llm = LLM(MODEL, **ENGINE)
        try:
            force = {"force_token": FORCED_TOKEN}
            params = SamplingParams(temperature=0, max_tokens=8, extra_args=force)
            return llm.generate(PROMPT, params)[0].outputs[0].text
        finally:
            llm.llm_engine.engine_core.shutdown()


def greedy_outputs(settings):
    os.environ.update(IN_PROCESS_ENV)
    from vllm import LLM, SamplingParams

    llm = LLM(MODEL, **ENGINE | settings, disable_log_stats=False)
    outputs = llm.generate(PROMPT, SamplingParams(temperature=0, max_tokens=24, logprobs=5))
    accepted = sum(m.value for m in llm.get_metrics() if m.name.endswith("_accepted_tokens"))
    return [without_vllm(output) for output in outputs], accepted


def without_vllm(output):
    """Unpickling vLLM's own classes would make the main process import it."""
    [text] = output.outputs
    rows = [
        {t: SimpleNamespace(**asdict(entry)) for t, entry in row.items()} for row in text.logprobs
    ]
    plain = SimpleNamespace(token_ids=list(text.token_ids), logprobs=rows)
    return SimpleNamespace(prompt_token_ids=output.prompt_token_ids, outputs=[plain])


def budget_report():
    with planted("profile_asserts_the_smaller_budget"):
        options = {"only": ["token-budget"], "quick": True, "shrink_minutes": 0, "log": LOG}
        return check(MODEL, NGRAM, engine_kwargs=ENGINE, **options)


if __name__ == "__main__":
    main()
