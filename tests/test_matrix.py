"""Lanes from end to end on a real build of vLLM, and this repository's own CI files."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from accelerator_matrix._cli import main
from accelerator_matrix._devices import absence, detect_accelerator
from accelerator_matrix._lanes import ACCELERATORS
from accelerator_matrix._matrix.recipes import DEFAULT_RELEASE, recipe_for
from testbed.engine import has_v1_runner, vllm_distribution
from testbed.nox_runs import run_nox
from testbed.snapshot import ROOT

SUITE = """
import multiprocessing, os
import pytest
from determinism_kwargs import determinism_kwargs

@pytest.mark.isolated
def test_policy(lane):
    assert "PYTEST_XDIST_WORKER" in os.environ
    assert multiprocessing.get_start_method() == lane.start_method
    assert os.environ["VLLM_WORKER_MULTIPROC_METHOD"] == lane.start_method
    assert determinism_kwargs() == ({"max_num_seqs": 1} if lane.accelerator == "rocm" else {})

def test_relies_on_fork():
    assert multiprocessing.get_start_method() == "fork"

@pytest.mark.accelerator("rocm", "xpu")
def test_rocm_or_xpu(): pass
"""


@pytest.fixture
def project(tmp_path):
    noxfile = "from accelerator_matrix.nox import Matrix\nMatrix(install=[]).add_sessions()"
    (tmp_path / "noxfile.py").write_text(noxfile)
    (tmp_path / "test_it.py").write_text(SUITE)
    return tmp_path


@pytest.mark.engine
def test_the_lane_has_the_vllm_that_it_pins(lane):
    interpreted = lane.emulated and detect_accelerator() == "cpu"
    hardware = detect_accelerator() if lane.emulated else lane.accelerator
    name = "interpreted" if interpreted else hardware
    installed = vllm_distribution()
    # Any other environment holds the user's own choice of vLLM.
    if Path(sys.prefix).name == f"engine-{name}":
        pins = (ROOT / "ci/requirements" / f"{name}.txt").read_text()
        assert f"\n{installed.name}=={installed.version.partition('+')[0]}" in pins
        assert bool(os.environ.get("INTERPRETED_VLLM")) == interpreted
        assert has_v1_runner() == (name == "cpu")
    imported = importlib.util.find_spec("vllm").origin
    assert installed.read_text("direct_url.json") or imported == str(
        installed.locate_file("vllm/__init__.py")
    )


@pytest.mark.engine
def test_two_lanes_end_with_the_test_that_tells_them_apart(project, request):
    hardware = request.config.getoption("accelerator")
    if hardware is None or absence(hardware):
        hardware = detect_accelerator()
    interpreted = bool(os.environ.get("INTERPRETED_VLLM"))
    sessions = [f"{'cuda' if interpreted else hardware}-{method}" for method in ("fork", "spawn")]
    lanes = [f"{session}-emulated" if interpreted else session for session in sessions]
    done = run_nox(project, "-s", *sessions, "--", "--emulate", "-k", "not xpu")
    assert done.returncode == 1, done.stdout
    table = run_nox(project, "-s", "summary").stdout.splitlines()[1:-1]
    assert done.stdout.splitlines()[-len(table) :] == table
    assert [line.split() for line in table[:6]] == [
        lanes,
        ["Differs", "between", "fork", "and", "spawn"],
        ["test_it::test_relies_on_fork", "passed", "FAILED"],
        ["Totals"],
        ["passed", "2", "1"],
        ["failed", "0", "1"],
    ]


@pytest.mark.engine
def test_an_emulated_shard_applies_the_policy_and_says_that_it_is_emulated(project, request):
    if request.config.getoption("accelerator") == "cpu" != detect_accelerator():
        pytest.skip("emulation here would use the GPU, and this environment has the CPU build")
    lane = "rocm-spawn" if absence("rocm") else "xpu-spawn"
    done = run_nox(project, "-s", lane, "--", "--emulate", "--shard", "1/2")
    assert done.returncode == 0, done.stdout
    assert f"{lane} is emulated on {detect_accelerator()}" in done.stdout
    suite = ElementTree.parse(project / f"reports/{lane}-emulated-1-of-2.xml").find("testsuite")
    assert suite.get("name") == f"{lane}-emulated"
    assert (suite.get("tests"), suite.get("skipped")) == ("2", "0")
    # The inner run does not inherit the interpreter: the lane finds that this vLLM needs it.
    interpreted = bool(os.environ.get("INTERPRETED_VLLM"))
    assert (f"vLLM {vllm_distribution().version} interpreted" in done.stdout) == interpreted
    assert (suite.find(".//property[@name='interpreted']") is not None) == interpreted


@pytest.mark.parametrize("name", ["buildkite.yml", "github-actions.yml"])
def test_the_pipelines_in_ci_are_current(name, tmp_path, monkeypatch):
    copy = (ROOT / "ci" / name).read_text()
    command = copy.splitlines()[0].removeprefix("# Written by: ")
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)[1:]) == 0
    assert (tmp_path / "ci" / name).read_text() == copy, f"run: {command}"


@pytest.mark.parametrize("accelerator", ACCELERATORS[1:])
def test_the_gpu_pins_are_the_official_default_release(accelerator):
    pins = (ROOT / "ci/requirements" / f"{accelerator}.txt").read_text()
    pinned = recipe_for(accelerator, None, ROOT / "ci/requirements")
    official = recipe_for(accelerator, DEFAULT_RELEASE, None)
    own = [argument for argument in official.arguments if argument not in pinned.arguments]
    assert own
    assert all(re.sub("^(--[a-z-]+)=", r"\1 ", argument) in pins.splitlines() for argument in own)
    assert pinned.python == official.python


def test_a_new_folder_joins_the_workspace_without_its_engine_extras(tmp_path):
    (tmp_path / "ci").mkdir()
    folder = tmp_path / "packages" / "new-thing"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text("""
        [project]
        name = "new-thing"
        version = "1"
        optional-dependencies = {vllm = ["vLLM>=0.32"], http = ["httpx"]}
    """)
    [package] = runpy.run_path(shutil.copy(ROOT / "ci/workspace.py", tmp_path / "ci"))["PACKAGES"]
    assert package.requirement() == f"{folder}[http]"


def test_the_changelog_and_the_readmes_have_what_a_release_checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "ci")
    dist = runpy.run_path(ROOT / "ci/dist.py")
    for package in dist["PACKAGES"]:
        dist["check_changelog"](package)
        ending = f"git+https://host/repository#subdirectory=packages/{package.name}"
        found = dist["git_requirements"](package, "https://host/repository")
        assert {text.rpartition(" @ ")[2] for text in found} == {ending}


def test_the_bootstrap_names_a_python_that_it_cannot_use(tmp_path):
    shutil.copytree(ROOT / "ci", tmp_path / "ci")
    env = os.environ | {"PYTHON": "no-such-python"}
    done = subprocess.run([tmp_path / "ci/nox"], env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "'no-such-python' is not Python 3.11 or newer" in done.stderr
