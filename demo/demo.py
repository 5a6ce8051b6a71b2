"""Three ways in which engine tests break between accelerators, on real vLLM and a real model."""

import importlib.metadata
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from determinism_kwargs import determinism_kwargs
from entrypoint_fakes import FakeEntryPoints
from spec_decode_checks import assert_logprobs_match, check
from testbed.engine import ENGINE_ENV, IN_PROCESS_ENV, NGRAM
from testbed.faults import planted
from testbed.forcing import FORCE_TOKEN, GROUP

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINE = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": 128,
    "kv_cache_memory_bytes": 2**30,
    "gpu_memory_utilization": 0.2,
}
PROMPT = "One fish, two fish, red fish, blue fish. One fish, two fish,"
FORCED_TOKEN = 17  # "!"
REPORTS = Path("reports/demo")
LOG = REPORTS / "engines.log"


def main():
    REPORTS.mkdir(parents=True, exist_ok=True)
    LOG.write_bytes(b"")
    os.environ.update({k: v for k, v in ENGINE_ENV.items() if not k.endswith("NUM_THREADS")})
    # vLLM leaves its workers' shared memory for Python to remove, which says so at exit.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    print(f"{MODEL} on real vLLM. Engine logs: {LOG}")
    entry_points()
    logprobs()
    token_budget()
    whole_report()


def entry_points():
    print("\n1. A logits processor that forces '!', for a spawned worker")
    lost = in_own_process(forced_text, monkeypatch=True)
    print(f"   monkeypatched entry point: {lost!r}")
    with FakeEntryPoints() as fakes:
        fakes.add(GROUP, "force", FORCE_TOKEN)
        found = in_own_process(forced_text, monkeypatch=False)
    print(f"   entrypoint-fakes:          {found!r}")
    assert set(found) == {"!"} != set(lost)


def logprobs():
    print("\n2. Logprobs with and without speculation")
    settings = determinism_kwargs()
    print(
        f"   determinism_kwargs(): {settings} here, {determinism_kwargs(platform='rocm')} on ROCm"
    )
    reference, _ = in_own_process(greedy_outputs, **settings)
    candidate, accepted = in_own_process(greedy_outputs, **settings, speculative_config=NGRAM)
    assert_logprobs_match(reference, candidate)
    assert accepted
    print(f"   tokens, ranks and logprobs match, with {accepted} draft tokens accepted")


def token_budget():
    print("\n3. The token budget, with the old profile-run bug planted")
    tight = ENGINE | {"max_num_batched_tokens": 32, "max_num_seqs": 16}
    with planted("profile_asserts_the_smaller_budget"):
        report = check(
            MODEL, NGRAM, engine_kwargs=tight, only=["token-budget"], quick=True, log=LOG
        )
    [finding] = report.findings
    print(f"   {report.verdict}: {finding.message}")


def whole_report():
    print("\n4. spec-decode-checks --quick on this vLLM, with nothing planted\n")
    report = check(MODEL, NGRAM, engine_kwargs=ENGINE, quick=True, log=LOG)
    report.write_html(REPORTS / "report.html")
    report.write_json(REPORTS / "report.json")
    print(f"{report}\nAs a page: {REPORTS / 'report.html'}")


def in_own_process(function, **arguments):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=write_to_log) as child:
        return child.submit(function, **arguments).result()


def write_to_log():
    with LOG.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def forced_text(monkeypatch):
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    from vllm import LLM, SamplingParams

    real = importlib.metadata.entry_points

    def entry_points(**query):
        if monkeypatch and query.get("group") == GROUP:
            return [importlib.metadata.EntryPoint("force", FORCE_TOKEN, GROUP)]
        return real(**query)

    with mock.patch("importlib.metadata.entry_points", entry_points):
        llm = LLM(MODEL, **ENGINE)
        try:
            force = {"force_token": FORCED_TOKEN}
            params = SamplingParams(temperature=0, max_tokens=8, extra_args=force)
            return llm.generate(PROMPT, params)[0].outputs[0].text
        finally:
            llm.llm_engine.engine_core.shutdown()


def greedy_outputs(**settings):
    os.environ.update(IN_PROCESS_ENV)
    from vllm import LLM, SamplingParams

    llm = LLM(MODEL, **ENGINE, **settings, disable_log_stats=False)
    outputs = llm.generate(PROMPT, SamplingParams(temperature=0, max_tokens=24, logprobs=5))
    return outputs, sum(m.value for m in llm.get_metrics() if m.name.endswith("_accepted_tokens"))


if __name__ == "__main__":
    main()
