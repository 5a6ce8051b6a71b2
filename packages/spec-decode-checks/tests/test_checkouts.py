"""Reading real git repositories, which stay as they are. tests/ has the runs on real vLLM."""

import subprocess
from contextlib import closing

import pytest

from spec_decode_checks._command.main import main
from spec_decode_checks._sides import Sides


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(folder, **files):
    for name, text in files.items():
        (folder / "vllm" / f"{name}.py").write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "a change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (folder := tmp_path / "my checkout").mkdir()
    (folder / "vllm").mkdir()
    (folder / ".gitignore").write_text("*.so\n*_hip.py\n")
    git(folder, "init", "--initial-branch=main")
    commit(folder, __init__="", first="x = 1\n", second="x = 1\n")
    monkeypatch.chdir(folder / "vllm")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("spec_decode_checks._sources.reading._installed_folder", lambda: None)
    return folder


def test_the_work_tree_is_compared_with_the_merge_base_and_nothing_is_written(checkout, tmp_path):
    fork = git(checkout, "rev-parse", "HEAD")
    commit(checkout, later="x = 1\n")
    git(checkout, "switch", "--create", "mine", fork)
    commit(checkout, first="x = 2\n")
    for name in ("second.py", "untracked.py", "ignored_hip.py", "_C.abi3.so"):
        (checkout / "vllm" / name).write_text("x = 3\n")

    def state():
        return {path: path.stat().st_mtime_ns for path in checkout.rglob("*")}

    before = state()
    with closing(Sides(model="model", base="main")) as sides:
        reference, _ = sides.both()
        assert reference.side.base == fork
        assert [edit.as_hunk().file for edit in sides.branch.edits] == [
            f"vllm/{name}.py" for name in ("first", "second", "untracked")
        ]
        for name in ("_C.abi3.so", "ignored_hip.py"):
            assert len(list(tmp_path.glob(f"spec-decode-checks-*/*/vllm/{name}"))) == 2
    assert state() == before
    assert not list(tmp_path.glob("spec-decode-checks-*/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--base", "mian"], "--base 'mian' is no revision of"),
        (["--base=--output=x"], "--base '--output=x' is no revision of"),
        (["--base", ""], "--base '' is no revision of"),
        (["--base", "unrelated"], "have no common commit"),
        (["--base", "main", "--candidate-source", "../.."], "--base needs a checkout of vLLM"),
        (["--base", "main", "--reference-source", ".."], "both name the reference"),
        (["--candidate-source", "absent", "--reference-source", ".."], "absent has no vllm/"),
        (["--candidate-source", ".", "--reference-source", ".."], "such as {checkout}"),
        (["--candidate-source", "..", "--reference-source", ".."], "nothing else tells them apart"),
        (["--candidate-source", ".."], "vLLM is not installed"),
        (["--base", "main", "--engine", "transformers"], "compared by offline vLLM"),
    ],
)
def test_bad_usage_is_named(checkout, capsys, arguments, message):
    git(checkout, "branch", "unrelated", git(checkout, "commit-tree", "HEAD^{tree}", "-m", "apart"))
    assert main(["run", "model", *arguments]) == 2
    assert message.format(checkout=checkout) in capsys.readouterr().err
