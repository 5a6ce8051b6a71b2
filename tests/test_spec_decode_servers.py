"""Real `vllm serve`, with an API key: by URL, and recorded one after the other."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from spec_decode_checks import Report, UsageError, check
from spec_decode_checks._command.main import main
from testbed.engine import NGRAM, tiny_engine_kwargs
from testbed.faults import planted
from testbed.faults.entries import REASONING, REPAIRS
from testbed.server import cli_args, forwarded, serve

# The cache is small enough to fill.
SERVER = REASONING | {
    "enable_auto_tool_choice": True,
    "tool_call_parser": "hermes",
    "num_gpu_blocks_override": 24,
}


def counters(url):
    """The server's own totals of accepted tokens and of those that it tried."""
    metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    totals = dict(re.findall(r"(?m)^vllm:spec_decode_num_(\w+)_tokens_total\S+ (.+)", metrics))
    return np.array([totals["accepted"], totals["verified"]], float)


def exit_code(script, *url):
    """With nothing but the standard library."""
    env = {"VLLM_API_KEY": "sesame"}
    return subprocess.run([sys.executable, "-I", "-S", script, *url], env=env).returncode


@pytest.mark.engine
@pytest.mark.device_memory(gib=6)
def test_two_servers(tiny_model, device_lease, tmp_path, monkeypatch, capsys):
    def server(**overrides):
        kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs, **SERVER, **overrides)
        flags = cli_args(kwargs | {"api_key": "sesame", "distributed_executor_backend": "uni"})
        return serve(tiny_model.target, *flags)

    def command(*arguments):
        return main(list(arguments)), capsys.readouterr().err

    def statuses(path):
        return {row["name"]: row["status"] for row in json.loads(path.read_text())["checks"]}

    monkeypatch.chdir(tmp_path)
    key = ("--api-key", "sesame")
    faults = "stop_token_missed", "streamed_call_loses_its_end"
    with planted(*REPAIRS), server() as reference:
        # A busy reference also sends several tokens in a chunk, and would meet the parser's fault.
        with planted(*REPAIRS, *faults), server(speculative_config=NGRAM) as candidate:
            urls = ("--reference-url", reference, "--candidate-url", candidate)
            kept = ("--json", "run.json", "--reproducers", "scripts")
            assert command("run", *urls, *key, "--quick", *kept)[0] == 1
            scripts = sorted(Path("scripts").glob("*.py"))
            assert Path("scripts/wrong-ending-late-stop-token-ids.py") in scripts
            assert any(script.stem.endswith("chat-eos-stream") for script in scripts)
            for script in scripts:
                assert (exit_code(script), exit_code(script, reference)) == (1, 0)
                assert "sesame" not in script.read_text() + script.with_suffix(".md").read_text()

            for kind in ("vllm", "openai"):
                assert command("conformance", "--url", reference, *key, "--engine", kind)[0] == 0
            in_text = ("--engine=openai", "--quick", "--only=greedy,stop-strings,streaming")
            assert command("run", *urls, *key, *in_text, "--json=text.json")[0] == 0
            assert set(statuses(tmp_path / "text.json").values()) == {"passed", "unsupported"}

            status, error = command("run", *urls, "--api-key", "wrong")
            assert (status, "refused the API key" in error) == (2, True)
            status, error = command("run", *urls, *key, "--lora", "absent")
            assert (status, "has no adapter 'absent'" in error) == (2, True)
            with forwarded(reference) as other_name:
                twice = ("--reference-url", reference, "--candidate-url", other_name)
                status, error = command("run", *twice, *key)
            assert (status, "one model on one server" in error) == (2, True)
            swapped = ("--reference-url", candidate, "--candidate-url", reference)
            status, error = command("run", *swapped, *key, "--quick", "--only", "greedy")
            assert (status, "the reference speculates" in error) == (2, True)

            monkeypatch.setenv("VLLM_API_KEY", "sesame")
            small = ("--quick", "--only", "greedy,max-tokens")
            assert command("record", "--url", candidate, *small, "-o", "cand")[0] == 0

            before = counters(candidate)
            assert command("run", *urls, "--quick", "--only=greedy", "--json=greedy.json")[0] == 0
            accepted, drafted = counters(candidate) - before
            greedy = json.loads(Path("greedy.json").read_text())
            assert greedy["coverage"]["accepted"] == accepted
            assert greedy["acceptance"]["greedy"]["rate"]["value"] == accepted / drafted
        record = ("record", "--url", reference, *key)
        assert command(*record, "--candidate", "cand", "-o", "ref")[0] == 0
        assert command(*record, *small, "-o", "plain")[0] == 0
        assert command(*record, "--candidate", "plain", "-o", "again")[0] == 0
    assert command("compare", "ref", "cand")[0] == 0
    offline = ("--engine-kwargs", json.dumps(tiny_engine_kwargs(**device_lease.vllm_kwargs)))
    assert command("record", tiny_model.target, *offline, "--candidate=cand", "-o", "llm")[0] == 0
    assert command("compare", "llm", "cand")[0] == 0
    assert command("compare", "again", "plain", "--json", "plain.json")[0] == 3
    assert "recordings of one server" in Path("plain.json").read_text()
    assert "speculation (the candidate has none)" in Path("plain.json").read_text()

    print(Report.read_json("run.json"))
    found = statuses(tmp_path / "run.json")
    # Its draws with stop tokens meet the planted fault by chance, and then repeat that finding.
    assert found.pop("constrained-sampling") in ("passed", "inconclusive")
    assert {name: status for name, status in found.items() if status != "passed"} == {
        "stop-tokens": "failed",
        "min-tokens": "failed",  # which ends its requests with stop tokens
        "tool-calls": "failed",
        **dict.fromkeys(("two-boundaries", "parameter-pairs", "streaming"), "inconclusive"),
        "token-id-logprobs": "unsupported",
        **dict.fromkeys(("lora", "images", "token-budget", "recurrent-state"), "unsupported"),
    }
    assert "the reference has it too" not in (tmp_path / "run.json").read_text()
    assert "sesame" not in (tmp_path / "run.json").read_text()


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.device_memory(gib=6)
def test_the_rust_frontend(tiny_model, device_lease, monkeypatch):
    def server(**overrides):
        kwargs = tiny_engine_kwargs(**device_lease.vllm_kwargs, **overrides)
        return serve(tiny_model.target, *cli_args(kwargs), "--distributed-executor-backend=uni")

    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    options = {"only": ["greedy", "stop-tokens"], "quick": True}
    with server() as plain, server(speculative_config=NGRAM) as speculating:
        assert "vllm-frontend-rs" in httpx.get(f"{plain}/v1/models", trust_env=False).text
        report = check(reference_url=plain, candidate_url=speculating, **options)
        with pytest.raises(UsageError, match="the reference speculates"):
            check(reference_url=speculating, candidate_url=plain, **options)
    assert {row.status for row in report.checks} == {"passed"}
    assert "every offset, 0 to 3" in report.checks[2].detail
