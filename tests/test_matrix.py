"""Lanes from end to end on a real build of vLLM, and this repository's own CI files."""

import importlib.metadata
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
from accelerator_matrix._devices import absence, detect_accelerator, emulated_gpu
from accelerator_matrix._lanes import ACCELERATORS
from accelerator_matrix._matrix.recipes import DEFAULT_RELEASE, recipe_for
from testbed.nox_runs import as_this_lane, run_nox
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

WHAT_VLLM_SEES = """
import pytest
from determinism_kwargs._platforms import unemulated_platform

@pytest.mark.accelerator("cuda", "rocm", "xpu")
@pytest.mark.device_memory(gib=1.5)
@pytest.mark.parametrize("shard", [1, 2])
def test_all_agree(lane, device_lease, shard):
    import torch
    from vllm.platforms import current_platform

    assert getattr(current_platform, f"is_{lane.accelerator}")()
    assert device_lease.accelerator == unemulated_platform(None) == lane.accelerator
    device = getattr(torch, current_platform.device_type)
    assert device.device_count() == 1
    assert device.mem_get_info()[1] == device_lease._device_bytes
"""


@pytest.fixture
def project(tmp_path):
    noxfile = "from accelerator_matrix.nox import Matrix\nMatrix(install=[]).add_sessions()"
    (tmp_path / "noxfile.py").write_text(noxfile)
    (tmp_path / "test_it.py").write_text(SUITE)
    return tmp_path


@pytest.fixture
def hardware(lane):
    return detect_accelerator() if absence(lane.accelerator) else lane.accelerator


@pytest.mark.engine
def test_the_lane_has_the_vllm_that_it_pins(hardware):
    environment = Path(sys.prefix).name
    installed = importlib.metadata.distribution("vllm")
    if Path(sys.prefix).parent.name == ".nox":
        assert environment.startswith(("engine-interpreted", f"engine-{hardware}"))
    # Any other environment holds the user's own choice of vLLM.
    if environment in ("engine-interpreted", f"engine-{hardware}"):
        assert installed.version.partition("+")[0] == DEFAULT_RELEASE
        assert bool(emulated_gpu()) == (environment == "engine-interpreted")
    imported = importlib.util.find_spec("vllm").origin
    assert installed.read_text("direct_url.json") or imported == str(
        installed.locate_file("vllm/__init__.py")
    )


@pytest.mark.engine
def test_two_lanes_end_with_the_test_that_tells_them_apart(project, hardware):
    sessions = [f"{hardware}-{method}" for method in ("fork", "spawn")]
    lanes = [f"{session}-emulated" if emulated_gpu() else session for session in sessions]
    done = run_nox(project, "-s", *sessions, "--", as_this_lane(), "-k", "not rocm_or_xpu")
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
@pytest.mark.interpreted
@pytest.mark.parametrize(
    ("accelerator", "gpu"), [("rocm", "mi300x"), ("cuda", "h100"), ("xpu", "b60")]
)
def test_an_emulated_lane_says_what_vllm_sees(project, accelerator, gpu):
    (project / "test_it.py").write_text(WHAT_VLLM_SEES)
    lane = f"{accelerator}-fork"
    # The masks are meant for the machine's real GPUs.
    masks = {"CUDA_VISIBLE_DEVICES": "3", "ZE_AFFINITY_MASK": "3"}
    done = run_nox(project, "-s", lane, "--", "--emulate", "-n0", "--shard", "1/2", **masks)
    assert done.returncode == 0, done.stdout
    engine = f"vLLM {importlib.metadata.version('vllm')}"
    assert done.stdout.count(f"lane: {lane} (emulated), {engine} sees an emulated {gpu}\n") == 2
    suite = ElementTree.parse(project / f"reports/{lane}-emulated-1-of-2.xml").find("testsuite")
    assert suite.get("name") == f"{lane}-emulated"
    assert (suite.get("tests"), suite.get("skipped")) == ("1", "0")
    assert suite.find(".//property[@name='interpreted']").get("value") == engine


@pytest.mark.parametrize("name", ["buildkite.yml", "github-actions.yml"])
def test_the_pipelines_in_ci_are_current(name, tmp_path, monkeypatch):
    copy = (ROOT / "ci" / name).read_text()
    command = copy.splitlines()[0].removeprefix("# Written by: ")
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)[1:]) == 0
    assert (tmp_path / "ci" / name).read_text() == copy, f"run: {command}"


@pytest.mark.parametrize("accelerator", [*ACCELERATORS[1:], "interpreted"])
def test_the_gpu_pins_are_the_official_default_release(accelerator):
    pins = (ROOT / "ci/requirements" / f"{accelerator}.txt").read_text()
    pinned = recipe_for(accelerator, None, ROOT / "ci/requirements")
    official = recipe_for(accelerator, DEFAULT_RELEASE, None)
    shared = {os.path.realpath(argument) for argument in pinned.arguments}
    own = [argument for argument in official.arguments if os.path.realpath(argument) not in shared]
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
