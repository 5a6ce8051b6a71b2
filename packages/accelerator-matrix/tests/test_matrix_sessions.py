"""Real nox and uv, offline, up to the point where a lane needs an engine."""

import hashlib
import os
import re
import subprocess
import sys
import zipfile

import pytest

from accelerator_matrix.nox import Matrix

NOXFILE = """
from accelerator_matrix.nox import Matrix

Matrix(install=["-r", "tools.txt"], requirements="pins").add_sessions()
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def make_wheel(folder, name, version, contents=()):
    """A wheel of metadata, and of these paths and texts."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)
        for file, text in contents:
            wheel.writestr(file, text)
    return path


@pytest.fixture
def project(tmp_path):
    (tmp_path / "noxfile.py").write_text(NOXFILE)
    (tmp_path / "pins").mkdir()
    (tmp_path / "pins/cpu.txt").write_text("# Mind the build.\nengine==1.0\n")
    (tmp_path / "tools.txt").write_text("tool==1.0\n")
    for name, version in [("engine", "1.0"), ("engine", "2.0"), ("tool", "1.0"), ("more", "1.0")]:
        make_wheel(tmp_path, name, version)
    return tmp_path


@pytest.fixture
def nox(project):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ACCELERATOR_MATRIX", "NOX"))}
    env |= {"PIP_FIND_LINKS": str(project), "UV_OFFLINE": "1", **NO_GPU}
    # As under pipx or ci/nox, uv is beside nox and not on PATH.
    env |= {"UV_CACHE_DIR": str(project / "uv-cache"), "PATH": os.defpath}

    def nox(*arguments, status=1):
        command = [sys.executable, "-m", "nox", *arguments]
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return nox


def installed(project, name="cpu"):
    found = project.glob(f".nox/engine-{name}/lib/*/site-packages/*.dist-info")
    return sorted(path.stem for path in found)


def test_bare_nox_selects_the_lanes_that_have_hardware(nox):
    listing = nox("--list", status=0)
    for method in ("fork", "spawn"):
        assert f"* cpu-{method} " in listing
        assert f"- cuda-{method} " in listing
        assert f"- rocm-{method} " in listing
        assert f" xpu-{method} " in listing


def test_a_lane_without_hardware_fails_before_any_install(nox, project):
    assert "nox -s rocm-spawn -- --emulate" in nox("-s", "rocm-spawn")
    assert not list(project.glob(".nox/engine-*"))


def test_an_environment_is_shared_and_follows_its_inputs(nox, project):
    output = nox("-s", "cpu-fork", "cpu-spawn")
    assert output.count("uv pip install") == output.count("Mind the build.") == 1
    assert output.count("vLLM is not installed") == 2
    assert installed(project) == ["engine-1.0", "tool-1.0"]

    (project / "tools.txt").write_text("tool==1.0\nmore\n")
    assert "uv venv" not in nox("-s", "cpu-fork")
    assert installed(project) == ["engine-1.0", "more-1.0", "tool-1.0"]

    (project / "pins/cpu.txt").write_text("engine==2.0\n")
    assert "uv venv" in nox("-s", "cpu-fork")
    assert installed(project) == ["engine-2.0", "more-1.0", "tool-1.0"]

    assert nox("--reuse-venv=never", "-s", "cpu-fork", "cpu-spawn").count("uv venv") == 1


def test_a_wrong_hash_stops_the_install_and_is_not_taken_for_one(nox, project):
    (project / "pins/cpu.txt").write_text(
        f"engine==1.0 --hash=sha256:{hashlib.sha256().hexdigest()}"
    )
    assert nox("-s", "cpu-fork", "cpu-spawn").count("Hash mismatch") == 2
    assert installed(project) == []


def test_a_build_for_other_hardware_is_refused(nox, project):
    wheel = make_wheel(project, "vllm", "0.35.0+rocm101")
    output = nox("-s", "cpu-fork", "--", "--vllm", wheel.name)
    assert "vllm 0.35.0+rocm101 is a rocm build, not a cpu one" in output
    assert installed(project) == []


def test_emulation_has_an_environment_of_its_own_where_the_project_pins_one(nox, project):
    emulate = ("-s", "rocm-spawn", "--", "--emulate")
    assert "engine-cpu" in nox(*emulate)
    make_wheel(project, "vllm", "0.35.0")
    make_wheel(project, "triton", "3.8.0")
    (project / "pins/interpreted.txt").write_text("vllm\nengine==1.0\nmore\n")
    (project / "pins/interpreted-overrides.txt").write_text("engine==2.0\n")
    (project / "pins/interpreted-excludes.txt").write_text("more\n")
    assert "or install interpreted-vllm beside PyPI's" in nox(*emulate)
    wanted = ["engine-2.0", "tool-1.0", "triton-3.8.0", "vllm-0.35.0"]
    assert installed(project, "interpreted") == wanted


def test_a_cuda_environment_downloads_its_kernels_once(nox, project):
    """The package stands in for a CUDA build, whose command installs kernels with uv."""
    command = "vllm/entrypoints/cli/download_kernels.py"
    script = ("vllm-1.0.data/scripts/vllm", '#!/bin/sh\nuv -V && echo "$@" >> calls\n')
    make_wheel(project, "vllm", "1.0", [(command, ""), script])
    (project / "pins/cuda.txt").write_text("vllm\n")
    (project / "noxfile.py").write_text(
        NOXFILE.replace("Matrix(i", "matrix = Matrix(i").replace(".add_sessions()", "")
        + "import nox\n@nox.session(python=False)\n"
        + "def cuda(session): matrix.environment(session, accelerator='cuda')\n"
    )
    assert all("torch is not installed" in nox() for _ in range(2))
    assert (project / "calls").read_text() == "download-kernels\n"


def test_a_lane_that_cannot_start_leaves_no_stale_report(nox, project):
    (project / "reports").mkdir()
    for name in ("cpu-fork", "cpu-fork-1-of-2", "cpu-fork-2-of-2", "cpu-fork-1-of-3", "cpu-spawn"):
        (project / f"reports/{name}.xml").touch()
    assert "cannot install vLLM" in nox("-s", "cpu-fork", "--", "--vllm=typo", "--shard=1/2")
    left = sorted(path.stem for path in project.glob("reports/*"))
    assert left == ["cpu-fork-2-of-2", "cpu-spawn"]


def test_a_part_of_the_matrix(nox, project):
    part = 'add_sessions(accelerators=["cuda"], start_methods=["forkserver"])'
    (project / "noxfile.py").write_text(NOXFILE.replace("add_sessions()", part))
    sessions = re.findall(r"(?m)^[*-] (\S+)", nox("--list", status=0))
    assert sessions == ["cuda-forkserver", "summary"]


def test_mistakes_in_the_noxfile():
    with pytest.raises(TypeError, match=r"write \['-e', '\.'\]"):
        Matrix(install="-e .")
    with pytest.raises(ValueError, match="'no-such-folder' is not a folder"):
        Matrix(install=[], requirements="no-such-folder")
    with pytest.raises(ValueError, match="unknown accelerator 'tpu'"):
        Matrix(install=[]).add_sessions(accelerators=["tpu"])
