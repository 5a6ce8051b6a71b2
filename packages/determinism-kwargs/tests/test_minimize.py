import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import determinism_kwargs
from determinism_kwargs._measure.candidates import candidates_for
from determinism_kwargs._measure.minimize import (
    Minimize,
    Outcome,
    chance_of_luck,
    failure_rate_bound,
)

PRELUDE = """
import os, subprocess, sys, time
from pathlib import Path
from determinism_kwargs import determinism_kwargs, profile
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Return the command for a script. Without `site` it starts several times faster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(determinism_kwargs.__file__).parents[1]))
    monkeypatch.setenv("DETERMINISM_KWARGS_PLATFORM", "rocm")
    return lambda script: [sys.executable, "-S", "-c", PRELUDE + script]


@pytest.fixture
def minimize(cli, python):
    def run(script, *options):
        outcome = cli(
            "minimize", "--runs", 2, "--json", "out.json", *options, "--", *python(script)
        )
        return *outcome, json.loads(Path("out.json").read_text())

    return run


def test_finds_the_pair_that_a_flaky_command_needs(minimize):
    status, out, err, report = minimize("""
count = Path("count")
count.write_text(count.read_text() + "x" if count.exists() else "")
cured = "max_num_seqs" in determinism_kwargs() and "VLLM_ROCM_USE_SKINNY_GEMM" in os.environ
sys.exit(not cured and len(count.read_text()) % 2)
""")
    assert status == 0
    assert (report["kwargs"], report["env"]) == (
        {"max_num_seqs": 1},
        {"VLLM_ROCM_USE_SKINNY_GEMM": "0"},
    )
    assert "failed 1 of 2 runs" in out
    assert "too low to rely on" in out
    assert "no settings: run 2 of up to 2" in err
    with pytest.warns(determinism_kwargs.DeterminismWarning, match="also need") as caught:
        assert determinism_kwargs.determinism_kwargs(file="out.json") == report["kwargs"]
    assert len(caught) == 1


def test_overrides_whatever_level_the_command_asks_for(minimize):
    status, out, _, report = minimize("assert profile('cuda', 'strict').settings == ()")
    assert (status, report["status"]) == (0, "nothing-needed")
    assert "failed 0 of 2 runs, so its failure rate is below 78%" in out


def test_tries_the_users_candidates(minimize):
    script = "assert determinism_kwargs() == {'max_num_seqs': 2}"
    assert minimize(script, "--try", "max_num_seqs=2")[3]["kwargs"] == {"max_num_seqs": 2}


def test_leaves_out_what_the_command_sets_itself(minimize):
    *_, report = minimize(
        """
kwargs = dict(enforce_eager=False, **profile().merge({"max_num_batched_tokens": 64}))
assert {"max_num_seqs", "enable_prefix_caching"} <= kwargs.keys()
""",
        *("--platform", "cpu", "--runs", 1),
    )
    assert report["kwargs"] == {"max_num_seqs": 1, "enable_prefix_caching": False}
    given = [setting["name"] for setting in report["settings"] if setting["verdict"] == "given"]
    assert given == ["max_num_batched_tokens", "enforce_eager"]


def test_says_when_the_command_fails_under_everything(minimize):
    status, out, err, report = minimize("profile(); sys.exit('[bold]broken')", "--platform", "cpu")
    assert (status, report["status"], report["kwargs"]) == (1, "nothing-suffices", {})
    assert "fails under each candidate and under all" in out
    assert "[bold]broken" in err


@pytest.mark.parametrize(("script", "ending"), [("", "passed"), ("1 / 0", "exited with status 1")])
def test_says_when_the_command_never_asked(minimize, script, ending):
    status, _, err, report = minimize(script)
    assert (status, report["status"]) == (3, "failed")
    assert f"The command {ending} and never asked" in err
    assert ("ZeroDivisionError" in err) == bool(script)


def test_a_command_that_hangs_has_failed(minimize):
    assert "was still running after 0.01 s" in minimize("time.sleep(600)", "--timeout", 0.01)[2]


def test_says_when_there_is_no_such_command(cli):
    status, _, err = cli("minimize", "--", "no-such-command")
    assert status == 3
    assert "Cannot run 'no-such-command'" in err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_partial_result_and_leaves_no_process(python, ending):
    script = python("""
if not determinism_kwargs():
    sys.exit(1)
server = subprocess.Popen(["sleep", "600"], start_new_session=True)
Path("new").write_text(f"{os.getpid()} {server.pid}")
os.rename("new", "pids")
time.sleep(600)
""")
    options = ["minimize", "--runs", "1", "--json", "out.json", "--", *script]
    with subprocess.Popen(
        [sys.executable, "-m", "determinism_kwargs", *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),  # Background jobs ignore SIGINT.
    ) as process:
        while not Path("pids").exists():
            assert process.poll() is None
            time.sleep(0.02)
        started = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
        os.kill(process.pid, ending)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    deadline = time.monotonic() + 60
    while any(map(is_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    report = json.loads(Path("out.json").read_text())
    assert report["status"] == "interrupted"
    assert report["trials"][0] == {"settings": [], "runs": 1, "failures": 1}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class TestConfidence:
    @staticmethod
    def simulate(failure_rate, runs, searches):
        generator, candidates = random.Random(0), candidates_for("cpu", "strict")

        def execute(settings):
            fails = generator.random() < failure_rate({s.name for s in settings})
            return Outcome("failed" if fails else None, True, "")

        for _ in range(searches):
            search = Minimize(
                ["x"], platform="cpu", candidates=candidates, execute=execute, runs=runs
            )
            search.run()
            yield search.report()

    def test_the_formulas_match_worked_examples(self):
        assert chance_of_luck(failures=3, runs=3, passes=3) == pytest.approx(1 / 20)
        assert chance_of_luck(failures=2, runs=4, passes=6) == pytest.approx(4 / 10 * 3 / 9)
        assert failure_rate_bound(59) < 0.05 < failure_rate_bound(58)

    @pytest.mark.parametrize("rate", [0.1, 0.2])
    def test_useless_settings_are_seldom_praised_with_confidence(self, rate):
        reports = list(self.simulate(lambda names: rate, runs=20, searches=150))
        assert sum((r["confidence"] or 0) >= 0.8 for r in reports) <= 0.2 * len(reports)
        assert sum((r["confidence"] or 0) >= 0.95 for r in reports) <= 0.05 * len(reports)

    def test_a_real_cure_is_found_with_confidence(self):
        for report in self.simulate(lambda names: 0.7 * ("enforce_eager" not in names), 20, 20):
            assert report["kwargs"] == {"enforce_eager": True}
            assert report["confidence"] > 0.95

    def test_every_set_that_was_tried_lowers_the_confidence(self):
        [first] = self.simulate(lambda names: "max_num_seqs" not in names, 3, 1)
        [fifth] = self.simulate(lambda names: "enforce_eager" not in names, 3, 1)
        assert first["confidence"] == pytest.approx(1 - 1 / 20)
        assert fifth["confidence"] == pytest.approx(1 - 5 / 20)


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "s3cr3t"],
        ["--hf-token=s3cr3t"],
        ["HF_TOKEN=s3cr3t"],
        ["ANY_NAME=s3cr3t"],
        ["cd tests && WEIGHTS='s3://bucket/a?X-Amz-Signature=s3cr3t' pytest"],
        ["cd tests && AWS_SECRET_ACCESS_KEY='s3cr3t too' pytest --password s3cr3t-2"],
        ['{"loader": {"hf_token": "s3cr3t"}}'],
        ["http://me:s3cr3t@host/v1"],
        ["https://host/v1?api_key=s3cr3t"],
        ["-H", "Authorization: Bearer s3cr3t"],
        [],
    ],
)
def test_secrets_reach_neither_the_file_nor_the_output(cli, python, monkeypatch, words):
    monkeypatch.setenv("VLLM_API_KEY", "s3cr3t-inherited")
    script = "profile(); sys.exit(str([*sys.argv, *os.environ.values()]))"
    plain = ["--max-num-batched-tokens", "4096", "--tokenizer", "org/name"]
    command = [*python(script), *plain, *words]
    status, *output = cli("minimize", "--runs", 1, "--json", "out.json", "--", *command)
    saved = Path("out.json").read_text()
    assert (status, "***" in output[1], "s3cr3t" in "".join([saved, *output])) == (1, True, False)
    assert (
        json.loads(saved)["command"][: len(command) - len(words)] == command[: -len(words) or None]
    )


def test_a_candidate_that_is_secret_is_refused_since_the_result_would_hold_it(cli):
    status, _, err = cli("minimize", "--try", "HF_TOKEN=s3cr3t", "--", "true")
    assert (status, "--try HF_TOKEN" in err, "s3cr3t" in err) == (2, True, False)
