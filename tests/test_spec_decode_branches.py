"""`--base` in a checkout of real vLLM in which nothing is compiled."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from spec_decode_checks import Report, check
from spec_decode_checks._command.main import main
from testbed.twins import twin
from testbed.vllm_source import checkout, edit

pytestmark = [pytest.mark.engine, pytest.mark.interpreted, pytest.mark.device_memory(gib=4)]

PENALTIES, BAD_WORDS = (f"v1/worker/gpu/sample/{name}.py" for name in ("penalties", "bad_words"))
IN_A_KERNEL = (
    PENALTIES,
    "tl.load(repetition_penalty_ptr + req_state_idx)",
    "tl.load(req_state_idx + repetition_penalty_ptr)",
)
IN_PYTHON = PENALTIES, "int(prefill_lens.max())", "int(max(prefill_lens))"
CACHED = "The reference's answers are from the cache."


@pytest.fixture
def branch(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := checkout(tmp_path / "checkout"))
    yield folder
    status = subprocess.check_output(["git", "status", "--porcelain", "--ignored"], text=True)
    assert {line[:2] for line in status.splitlines()} == {" M"}


@pytest.fixture
def run(tmp_path, monkeypatch, device_lease):
    model = twin("llama")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*options, verb="run"):
        files = [f"--{form}={tmp_path / form}" for form in ("json", "junit", "markdown", "log")]
        cache = device_lease.vllm_kwargs["kv_cache_memory_bytes"]
        kwargs = f'{{"enforce_eager": true, "kv_cache_memory_bytes": {cache}}}'
        status = main([verb, model, "--base=main", "--engine-kwargs", kwargs, *files, *options])
        return status, Report.read_json(tmp_path / "json")

    return run


def test_a_branch_is_lossless_only_if_its_changes_ran(branch, run, tmp_path):
    edit(branch, *IN_A_KERNEL)
    edit(branch, *IN_PYTHON)
    status, report = run("--only=penalties")
    assert (status, [lines.ran for lines in report.changes]) == (0, [True, True])
    assert report.environment["candidate"].source == str(branch / "vllm")
    assert CACHED not in report.notes
    assert "to the last bit" in report.notes[0]

    # vLLM's warm-up launches this kernel too.
    edit(
        branch, BAD_WORDS, "    bw_idx = tl.program_id(1)\n", "    bw_idx = 0 + tl.program_id(1)\n"
    )
    status, report = run("--only=penalties")
    [left] = [lines for lines in report.changes if not lines.ran]
    assert (status, left.file, CACHED in report.notes) == (3, f"vllm/{BAD_WORDS}", True)
    assert "only vLLM's warm-up ran it" in left.reach
    assert left.text in ElementTree.parse(tmp_path / "junit").find(".//error").text
    assert left.text in (tmp_path / "markdown").read_text()


@pytest.mark.slow
def test_one_hunk_among_harmless_ones_gives_one_finding(branch, run, tmp_path):
    dropped = "    output_bin_counts.index_fill_(0, idx_long, 0)\n"
    for each in (IN_A_KERNEL, IN_PYTHON, (PENALTIES, dropped, "")):
        edit(branch, *each)
    status, report = run(f"--reproducers={tmp_path}")
    [finding] = report.findings
    assert (status, [hunk.diff for hunk in finding.hunks]) == (1, [f"-{dropped[:-1]}"])
    assert "earlier requests" in finding.conditions
    assert "inconclusive" not in {row.status for row in report.checks}
    script = [sys.executable, "-B", finding.reproducer]
    assert subprocess.run(script).returncode == 1
    edit(
        branch,
        PENALTIES,
        "    num_tokens = expanded_idx",
        f"{dropped}    num_tokens = expanded_idx",
    )
    assert subprocess.run(script).returncode == 0


def test_each_hunk_at_fault_is_named(branch, run):
    edit(branch, *IN_PYTHON)
    edit(branch, PENALTIES, "logits -= pres_penalty", "logits += pres_penalty")
    status, report = run("--only=penalties")
    [finding] = report.findings
    [hunk] = finding.hunks
    assert (status, "+    logits += pres_penalty" in hunk.diff) == (1, True)
    assert finding.needs == ["presence_penalty"]
    assert f"--base {report.environment['reference'].commit}" in finding.replay


@pytest.mark.slow
def test_what_the_noise_of_bfloat16_hides_is_found_in_float32(branch, run):
    edit(branch, PENALTIES, "logits -= pres_penalty", "logits -= 1.02 * pres_penalty")
    status, report = run("--only=logprobs")
    assert (status, "This run is in float32" in report.notes[0]) == (1, True)
    assert all(each.hunks and "float32" in each.replay for each in report.findings)


@pytest.mark.slow
def test_two_faults_in_two_folders_give_two_findings(tmp_path, device_lease):
    base, mine = (checkout(tmp_path / name) for name in ("base", "mine"))
    edit(mine, *IN_PYTHON)
    edit(mine, PENALTIES, "logits -= pres_penalty", "logits += pres_penalty")
    edit(mine, "v1/core/sched/utils.py", ">= request.max_tokens", "> request.max_tokens")
    report = check(
        twin("llama"),
        candidate_source=mine,
        reference_source=base,
        only=["penalties", "max-tokens"],
        engine_kwargs={"enforce_eager": True, **device_lease.vllm_kwargs},
    )
    assert sorted([hunk.file for hunk in finding.hunks] for finding in report.findings) == [
        ["vllm/v1/core/sched/utils.py"],
        [f"vllm/{PENALTIES}"],
    ]


@pytest.mark.slow
def test_a_short_search_clears_no_branch(branch, run):
    edit(branch, "v1/worker/gpu/sample/sampler.py", "import torch\n", "import torch, os\n")
    status, report = run("--minutes=0.5", "--only=greedy", verb="explore")
    assert (status, "a random search" in report.reason) == (3, True)
