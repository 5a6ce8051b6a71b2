import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "stored"
SMALL = ["--quick", "--only", "greedy"]


@pytest.mark.parametrize(
    ("fault", "status", "verdict"),
    [(None, 0, "lossless"), ("near-miss", 1, "broken"), ("never-drafts", 3, "inconclusive")],
)
def test_exit_codes_progress_and_files(cli, toy_arguments, fault, status, verdict):
    files = ["--json", "r.json", "--html", "r.html", "--log", "engines.log"]
    code, out, err = cli("run", *toy_arguments(fault), *SMALL, *files)
    assert code == status
    assert f"{verdict.upper()}: " in out
    assert "A quick run samples up to 4,000 tokens" in out
    assert "[  0%] candidate: greedy" in err
    assert "[ 50%] reference: greedy" in err
    report = json.loads(Path("r.json").read_text())
    assert (report["verdict"], report["format_version"]) == (verdict, 1)
    assert f">{verdict}</h1>" in Path("r.html").read_text("utf-8")


def test_a_findings_command_replays_it(cli, toy_arguments):
    Path("my prompts.txt").write_text("it's raining, it's pouring\nabcabcabc\nzzz")
    arguments = [*toy_arguments("min-tokens-at-bonus"), "--prompts", "my prompts.txt", "--quick"]
    cli("run", *arguments, "--json", "first.json")
    [finding] = json.loads(Path("first.json").read_text())["findings"]
    assert cli(*shlex.split(finding["replay"])[1:], "--json", "again.json")[0] == 1
    [again] = json.loads(Path("again.json").read_text())["findings"]
    # Unseeded requests fail as often as their draws fall.
    assert again | {"count": 0} == finding | {"count": 0}


def test_record_and_compare_give_what_run_gives(cli, toy_arguments):
    candidate = toy_arguments("near-miss")
    assert cli("record", *candidate, *SMALL, "-o", "cand")[0] == 0
    assert cli("record", *candidate[:-2], "--candidate", "cand", "-o", "ref")[0] == 0
    assert cli("compare", "ref", "cand", "--json", "compared.json")[0] == 1
    cli("run", *candidate, *SMALL, "--shrink-minutes", "0", "--json", "run.json")
    compared, ran = (json.loads(Path(f"{n}.json").read_text()) for n in ("compared", "run"))
    assert compared | {"notes": []} == ran | {"notes": []}

    status, _, err = cli("compare", "ref", STORED / "v1-candidate.recording")
    assert (status, "answers another candidate recording" in err) == (2, True)
    other = toy_arguments(model="toy-two")[:-2]
    status, _, err = cli("record", *other, "--candidate", "cand", "-o", "other")
    assert (status, "are different models" in err, Path("other").exists()) == (2, True, False)


@pytest.mark.parametrize("redirection", ["| true", "2>&1 | true", ">&- 2>&-"])
@pytest.mark.parametrize(("fault", "status"), [(None, 0), ("never-drafts", 3)])
def test_a_closed_pipe_leaves_the_exit_code_alone(
    toy_arguments, tmp_path, redirection, fault, status
):
    words = [sys.executable, "-m", "spec_decode_checks", "run", *toy_arguments(fault), *SMALL]
    line = f"{shlex.join([*words, '--log', str(tmp_path / 'log')])} {redirection}"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line], cwd=Path(__file__).parent, capture_output=True
    )
    assert (done.returncode, b"Error" in done.stderr) == (status, False)


CONFIG = "--speculative-config '{\"length\": 3}'"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run", "give a MODEL"),
        ("run m", "--speculative-config is missing"),
        ("run m --speculative-config {}", "the speculative config is {}"),
        ("run m --speculative-config {a:1}", "is bad JSON"),
        ("run m --speculative-config [1]", "is no JSON object"),
        (f"run m {CONFIG} --only greedy,sampler", "'sampler' is no check: choose from greedy"),
        (f"run m {CONFIG} --engine sglang", "the engine 'sglang' is a server"),
        (f"run m {CONFIG} --engine tgi", "cannot use the engine 'tgi'"),
        (f"run m {CONFIG} --engine nowhere:Engine", "cannot import the engine"),
        (f"run m {CONFIG} --engine json:JSONDecoder", "is no engine"),
        (f"run m {CONFIG} --engine toy_engine:ToyEngine", "no model 'm'"),
        (f"run m {CONFIG} --engine-kwargs '{{\"model\": 1}}'", "hold 'model'"),
        (f"run m {CONFIG} --tolerance nan", "the tolerance is nan"),
        (f"run m {CONFIG} --min-acceptance 60", "a share from 0 to 1"),
        (f"run m {CONFIG} --sampled-tokens 0", "cannot sample 0 tokens"),
        (f"run m {CONFIG} --timeout 0", "the time-out is 0"),
        (f"run m {CONFIG} --json no/such.json", "create the folder no first"),
        (f"run m {CONFIG} --json p --prompts p", "would be overwritten"),
        (f"run m {CONFIG} --prompts missing.txt", "cannot read the prompt file missing.txt"),
        (f"run m {CONFIG} --skip sampler", "'sampler' is no check"),
        (f"run m {CONFIG} --only greedy --skip greedy", "leaves no check"),
        (f"run m {CONFIG} --known absent.toml", "add --update-known"),
        (f"run m {CONFIG} --update-known", "add --known FILE"),
        (f"run m {CONFIG} --shrink-minutes -1", "--shrink-minutes is -1"),
        (f"explore m {CONFIG} --minutes 0", "--minutes is 0"),
        ("run --reference-url http://127.0.0.1:1", "one URL is missing"),
        ("run --reference-url here:80 --candidate-url x", "is no HTTP URL"),
        ("run m --reference-url http://127.0.0.1:1 --candidate-url x", "not both"),
        ("record -o r --url http://me:secret@127.0.0.1:1", "holds credentials"),
    ],
)
def test_bad_usage_names_the_cause(cli, command, message):
    status, out, err = cli(*shlex.split(command))
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


@pytest.mark.parametrize(("engine", "module"), [("vllm", "vllm"), ("transformers", "torch")])
def test_a_missing_extra(cli, tmp_path, monkeypatch, engine, module):
    (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError('not installed')")
    monkeypatch.syspath_prepend(tmp_path)
    status, _, err = cli("run", "m", "--engine", engine, *shlex.split(CONFIG))
    assert (status, "(not installed): install" in err) == (2, True)
