"""Any two configurations: arguments, variables and a Python for each side."""

import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import numpy
import pytest
from in_process import NEEDS_A_FEATURE, compared, launcher, row
from toy_engine import ToyEngine

from spec_decode_checks import UsageError, check

SMALL = ["--quick", "--only", "greedy"]
TOY = ["toy", "--engine", "configurable_engine:Configurable"]


def other_python(folder, packages=(numpy, msgspec)):
    """An environment without this package, and without what only its command needs."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    for package in packages:
        for path in Path(package.__file__).parents[1].glob(f"{package.__name__}*"):
            (site / path.name).symlink_to(path)
    return folder / "bin" / "python", site


def findings(path):
    return json.loads(Path(path).read_text())["findings"]


def replayed(finding, options=""):
    scripts = str(Path(sys.executable).parent)
    env = {"PATH": f"{scripts}:{os.defpath}", "PYTHONPATH": str(Path(__file__).parent)}
    command = f"{finding['replay']} {options} --json again.json"
    subprocess.run(command, shell=True, env=os.environ | env, capture_output=True, check=False)
    return findings("again.json")


def test_without_speculation_every_boundary_is_still_checked():
    report = compared(launcher(ToyEngine), launcher(ToyEngine, rng=1), quick=True)
    report.assert_lossless()
    assert {r.name for r in report.checks if r.status != "passed"} == {
        "structured-output",
        "min-p",
        "prefix-cache",
        "acceptance",
        *NEEDS_A_FEATURE,
    }
    assert "speculation (the candidate has none)" in report.reason
    assert "the boundary was reached" in row(report, "min-tokens").detail


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("stop-tokens", "stop_token_ids", ()),
        ("stop-strings", "stop", ()),
        ("min-tokens", "min_tokens", 0),
        ("eos", "ignore_eos", True),
        ("penalties", "frequency_penalty", 0),
        ("bad-words", "bad_words", ()),
        ("logit-bias", "logit_bias", None),
        ("allowed-tokens", "allowed_token_ids", None),
    ],
)
def test_without_speculation_an_ignored_parameter_is_caught(name, field, value):
    class Ignoring(ToyEngine):
        def _complete(self, request, batch):
            return super()._complete(msgspec.structs.replace(request, **{field: value}), batch)

    report = compared(launcher(ToyEngine), launcher(Ignoring, rng=1), [name], quick=True)
    assert row(report, name).status == "failed"


@pytest.mark.parametrize(("fault", "verdict"), [(None, "lossless"), ("near-miss", "broken")])
def test_two_draft_lengths(fault, verdict):
    report = check(
        "toy",
        {"length": 5, "fault": fault},
        engine=ToyEngine,
        reference_kwargs={"speculative_config": {"length": 2}},
        only=["greedy", "max-tokens"],
        quick=True,
    )
    assert report.verdict == verdict
    assert "faults of speculation that both sides share" in report.bounds.not_tested
    for finding in report.findings:
        assert """--reference-kwargs '{"speculative_config":{"length":2}}'""" in finding.replay


@pytest.mark.parametrize("means", ["kwargs", "env", "python"])
def test_each_option_reaches_its_own_side_and_the_replay(cli, tmp_path, means):
    python, site = other_python(tmp_path / "it's another")
    (site / "toy_version.py").write_text("GRID = 0.5")
    value = {"kwargs": '{"grid": 0.5}', "env": "TOY_GRID=0.5", "python": python}[means]
    shared = [*TOY, *SMALL, "--engine-kwargs", '{"rng": 1, "grid": 0}']
    assert cli("run", *shared, f"--candidate-{means}", value, "--json", "r.json")[0] == 1
    assert replayed(findings("r.json")[0]) == findings("r.json")
    # A coarse reference sets a tolerance that a finer candidate keeps.
    assert "its logits are 0.5 apart" in cli("run", *shared, f"--reference-{means}", value)[1]


@pytest.mark.parametrize("engine", ["configurable_engine:Configurable", "toy_engine:ToyEngine"])
def test_the_replay_of_two_recordings_carries_what_each_was_started_with(cli, engine):
    candidate = [*TOY, *SMALL, "--engine-kwargs", '{"grid": 0.5, "rng": 1}']
    assert cli("record", *candidate, "-o", "c")[0] == 0
    reference = ["toy", "--engine", engine, "--engine-kwargs", '{"rng": 1}']
    assert (
        cli("record", *reference, "--reference-env", "A=b c", "--candidate", "c", "-o", "r")[0] == 0
    )
    assert cli("compare", "r", "c", "--json", "r.json")[0] == 1
    assert "--reference-env 'A=b c'" in findings("r.json")[0]["replay"]
    unshrunk = "--shrink-minutes 0" * (" compare " not in findings("r.json")[0]["replay"])
    assert replayed(findings("r.json")[0], unshrunk) == findings("r.json")


def test_two_recordings_of_one_configuration_prove_nothing(cli):
    same = [*TOY, "--engine-kwargs", '{"rng": 1}']
    cli("record", *same, *SMALL, "-o", "c")
    cli("record", *same, "--candidate", "c", "-o", "r")
    status, out, _ = cli("compare", "r", "c")
    assert (status, "both sides were started alike" in out) == (3, True)


def test_another_tokenizer_in_the_candidate_is_a_fault():
    class WithAStart(ToyEngine):
        def tokenize(self, prompts):
            return [(1, *t) if isinstance(t, tuple) else t for t in super().tokenize(prompts)]

    report = compared(launcher(ToyEngine), launcher(WithAStart, rng=1), ["greedy"], quick=True)
    assert [(f.check, f.kind) for f in report.findings] == [("start", "wrong prompt")]


def test_a_python_that_lacks_what_an_engine_needs_is_refused_before_any_boot(tmp_path):
    python, _ = other_python(tmp_path / "bare", [numpy])
    journal = {"journal": str(tmp_path / "journal")}
    with pytest.raises(UsageError, match=r"No module named 'msgspec'.*has numpy and msgspec"):
        check("toy", engine=ToyEngine, engine_kwargs=journal, reference_python=python.parents[1])
    assert not (tmp_path / "journal").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("""--engine-kwargs '{"rng": 1}'""", "nothing else tells them apart"),
        ("--candidate-env A=1 --reference-env A=1", "nothing else tells them apart"),
        ("--candidate-env VLLM_X", "variable 'VLLM_X' is not NAME=VALUE"),
        ("--reference-env =1", "is not NAME=VALUE"),
        ("--candidate-python /no/python", "there is no Python at /no/python"),
        ("--candidate-python /bin/true", "cannot host an engine"),
        ("""--candidate-kwargs '{"model": "x"}'""", "the candidate arguments hold 'model'"),
        ("""--candidate-kwargs '{"gird": 1}'""", "unexpected keyword argument 'gird'"),
        ("--candidate-env A=1 --min-acceptance 0.5", "needs a candidate that speculates"),
        ("--candidate-url http://127.0.0.1:1 --candidate-env A=1", "not both"),
        (
            """--speculative-config '{"a": 1}' --candidate-kwargs '{"speculative_config": {}}'""",
            "two speculative configs",
        ),
    ],
)
def test_bad_usage(cli, arguments, message):
    status, out, err = cli(
        "run", "toy", "--engine", "toy_engine:ToyEngine", *shlex.split(arguments)
    )
    assert (status, out, message in err) == (2, "", True)


def test_a_report_tells_two_checkouts_apart(cli, tmp_path):
    def git(folder, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()

    source = Path(__file__).with_name("toy_engine.py").read_text()
    branch, installed = tmp_path / "branch", tmp_path / "branch" / "venv"
    installed.mkdir(parents=True)
    for folder in (branch, installed):
        (folder / "checked_out.py").write_text(source)
    git(branch, "init", "--quiet")
    git(branch, "add", "checked_out.py")
    git(branch, "commit", "--quiet", "--message", "Start")
    (branch / "checked_out.py").write_text(f"{source}\n# An edit\n")
    sides = f"--candidate-env=PYTHONPATH={branch}", f"--reference-env=PYTHONPATH={installed}"
    options = "--engine=checked_out:ToyEngine", "--quick", "--only=greedy", "--html=r.html"
    out = cli("run", "toy", *sides, *options)[1]
    commit = f"at commit {git(branch, 'rev-parse', '--short=10', 'HEAD')} with uncommitted changes"
    for shown in (out, Path("r.html").read_text()):
        assert f"candidate: {branch}/checked_out.py, {commit}" in shown
        assert f"reference: {installed}/checked_out.py" in shown
        assert shown.count("at commit") == shown.count(commit)


def test_a_checkout_that_does_not_exist_is_refused(cli, toy_arguments):
    status, _, error = cli("run", *toy_arguments(), "--candidate-env=PYTHONPATH=../brnach")
    assert (status, "../brnach, does not exist" in error) == (2, True)
