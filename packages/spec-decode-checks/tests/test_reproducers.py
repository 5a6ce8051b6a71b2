"""Each script runs in a process and a folder of its own, with the bug and without it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


def run_script(path, cwd="/", **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    command = [sys.executable, Path(path).resolve()]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


@pytest.fixture
def reproduce(cli, mendable_arguments):
    def written(fault, check, *options, **config):
        arguments = [*mendable_arguments(fault, **config), "--quick", "--only", check, *options]
        assert cli("run", *arguments, "--reproducers", "out", "--json", "r.json")[0] == 1
        [finding] = json.loads(Path("r.json").read_text())["findings"]
        assert finding["reproducer"] == f"out/{finding['id']}.py"
        return Path(finding["reproducer"])

    return written


@pytest.mark.parametrize(
    ("fault", "check", "options"),
    [
        ("min-tokens-at-bonus", "min-tokens", ()),
        ("one-percent", "logprobs", ()),
        ("text", "greedy", ()),
        ("stop-inside-block", "stop-tokens", ()),
        ("neighbours-penalty", "penalties", ()),
        ("stale-after-a-bias", "logit-bias", ()),
        ("crash-after-a-stop", "stop-strings", ()),
        ("segfault", "bad-words", ()),
        ("cannot-start", "greedy", ()),
        ("poor-drafts", "greedy", ("--min-acceptance", "0.2")),
    ],
)
def test_a_script_exits_with_1_until_the_bug_is_fixed(reproduce, fault, check, options):
    script = reproduce(fault, check, *options)
    broken, mended = run_script(script), run_script(script, TOY_MENDED="1")
    assert (broken.returncode, mended.returncode) == (1, 0), broken.stderr + mended.stderr
    expected, got = re.findall(r"(?m)^(?:expected|got): +(.+)", broken.stdout)
    assert expected != got
    assert "runs spec-decode-checks again" not in script.read_text()


def test_a_sampling_script_convinces_at_a_glance(reproduce):
    script = reproduce("resample", "sampling")
    broken = run_script(script)
    expected, got = (int(n.replace(",", "")) for n in re.findall(r"([\d,]+) times", broken.stdout))
    spread = int(re.search(r"by about (\d+)", broken.stdout)[1])
    assert abs(got - expected) > 6 * spread
    assert (broken.returncode, run_script(script, TOY_MENDED="1").returncode) == (1, 0)


def test_the_issue_holds_the_script_and_the_environment(reproduce, monkeypatch):
    monkeypatch.setenv("VLLM_ROCM_USE_AITER", "1")
    monkeypatch.setenv("VLLM_API_KEY", "sesame-seed")
    wording = '"""\n```\nraise SystemExit(\'{{ 7 * 7 }}\')'
    variable = ("--candidate-env", "HF_TOKEN=hf_open-sesame")
    script = reproduce("crash-beside-a-stop", "stop-strings", *variable, wording=wording)
    issue, source = script.with_suffix(".md").read_text(), script.read_text()
    assert f"````python\n{source}````" in issue
    assert f"Python: {sys.version.split()[0]}" in issue
    assert "VLLM_ROCM_USE_AITER=1" in issue
    assert "sesame" not in issue + Path("r.json").read_text()
    assert "'temperature': 0.0" in source
    done = run_script(script)
    assert (done.returncode, "{{ 7 * 7 }}" in done.stdout) == (1, True)


def test_the_readmes_bisection_finds_the_commit(cli, tmp_path, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], cwd=engine, text=True).strip()

    engine = tmp_path / "engine"
    engine.mkdir()
    git("init", "--quiet")
    right = (TESTS / "toy_engine.py").read_text()
    wrong = right.replace('self.fault == "min-tokens-at-bonus" and at_bonus', "at_bonus")
    commits = []
    for number, source in enumerate([right, right, "import absent", right, wrong, wrong]):
        (engine / "bisected.py").write_text(f"{source}\n# {number}{' ' * number}\n")
        git("add", "bisected.py")
        git("commit", "--quiet", "--message", f"Change {number}")
        commits.append(git("rev-parse", "HEAD"))
    monkeypatch.syspath_prepend(engine)
    arguments = ["toy", "--engine", "bisected:ToyEngine", "--speculative-config", '{"length": 3}']
    cli("run", *arguments, "--quick", "--only", "min-tokens", "--reproducers", "findings")
    [script] = Path("findings").glob("*.py")
    shutil.copy(script, tmp_path / "ID.py")

    [recipe] = re.findall(
        r"(?s)```sh\n(git bisect.*?)```", (TESTS.parent / "README.md").read_text()
    )
    recipe = recipe.replace("BAD GOOD", f"{commits[-1]} {commits[0]}").replace("/findings/", "/")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", recipe], cwd=engine, env=os.environ | {"PATH": path}, capture_output=True
    )
    assert f"{commits[4]} is the first bad commit" in done.stdout.decode()
    assert git("rev-parse", "HEAD") == commits[-1]


def test_a_folder_that_cannot_be_made_is_named_before_any_engine_starts(cli, mendable_arguments):
    Path("taken").touch()
    status, _, err = cli("run", *mendable_arguments(), "--reproducers", "taken")
    assert (status, "cannot make the folder taken" in err, "starting" in err) == (2, True, False)


@pytest.mark.parametrize("has_a_script", [True, False])
def test_a_script_tries_the_checkout_that_it_is_given(cli, tmp_path, monkeypatch, has_a_script):
    right = (TESTS / "toy_engine.py").read_text()
    wrong = right.replace('self.fault == "min-tokens-at-bonus" and at_bonus', "at_bonus")
    for name, source in {"main": right, "branch": wrong, "fixed": right}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "checked_out.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "main")
    if not has_a_script:
        monkeypatch.setattr("spec_decode_checks._reproducers.script._MOST_REQUESTS", 0)
    engine = "toy", "--engine=checked_out:ToyEngine", '--speculative-config={"length": 3}'
    options = "--quick", "--only=min-tokens", "--shrink-minutes=0", "--reproducers=out"
    cli("run", *engine, *options, f"--candidate-env=PYTHONPATH={tmp_path / 'branch'}")
    [script] = Path("out").glob("*.py")
    assert run_script(script, PYTHONPATH=str(tmp_path / "fixed")).returncode == 0
    assert run_script(script, cwd=tmp_path / "branch").returncode == 1
    assert f"PYTHONPATH={tmp_path / 'branch'} python" in script.with_suffix(".md").read_text()


def test_a_value_that_was_not_written_is_asked_for(cli, reproduce):
    options = "--candidate-env=TOY_FAULT=min-tokens-at-bonus", "--shrink-minutes=0"
    script = reproduce(None, "min-tokens", *options)
    without = run_script(script)
    assert (without.returncode, "TOY_FAULT" in without.stdout) == (125, True)
    assert run_script(script, TOY_FAULT="min-tokens-at-bonus").returncode == 1
    assert run_script(script, TOY_FAULT="none").returncode == 0
    [finding] = json.loads(Path("r.json").read_text())["findings"]
    status, _, err = cli(*shlex.split(finding["replay"])[1:])
    assert (status, "TOY_FAULT has ***" in err) == (2, True)


def test_commands_name_the_emulated_gpu(reproduce, monkeypatch):
    monkeypatch.setenv("INTERPRETED_VLLM", "gpu=h100,accelerator=cuda,gib=8")
    script = reproduce("text", "greedy", "--shrink-minutes=0")
    launch = "interpreted-vllm run --gpu h100 --memory 8 --"
    issue = script.with_suffix(".md").read_text()
    assert f"\n{launch} python {script.name}\n" in issue
    assert f"\n{launch} spec-decode-checks run" in issue
