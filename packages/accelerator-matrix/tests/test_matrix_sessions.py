"""Real nox and uv, offline, up to the point where a lane needs an engine."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import zipfile

import pytest

from accelerator_matrix._matrix.recipes import DEFAULT_RELEASE
from accelerator_matrix.nox import Matrix

NOXFILE = """
from accelerator_matrix.nox import Matrix

Matrix(install=["-r", "tools.txt"], requirements="pins").add_sessions()
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def make_wheel(folder, name, version, contents=(), requires=()):
    """A wheel of metadata, and of these paths and texts."""
    path = folder / f"{name}-{version}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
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


def with_sessions(project, body, matrix=""):
    (project / "noxfile.py").write_text(
        "import nox\nfrom accelerator_matrix import _matrix\n"
        "from accelerator_matrix.nox import Matrix\n"
        f"matrix = Matrix(install=['-r', 'tools.txt']{matrix})\nmatrix.add_sessions()\n{body}\n"
    )


@pytest.fixture
def light(project):
    """Packages with the light install's names. The emulator prints how it was started."""
    needs = ["torch==2.14.0", "torchvision==0.29.2", "flashinfer-python"]
    make_wheel(project, "vllm", DEFAULT_RELEASE, requires=needs)
    for name, version in [("torch", "2.13.0+cpu"), ("torchvision", "0.28.0"), ("triton", "3.8.0")]:
        make_wheel(project, name, version)
    script = "import os, sys; print('started', *sys.argv[1:], 'HIP_VISIBLE_DEVICES' in os.environ)"
    make_wheel(project, "interpreted_vllm", "1", [("interpreted_vllm.py", script)])
    for name in ("accelerator_matrix", "pytest_xdist"):
        make_wheel(project, name, "1")
    (project / "tools.txt").write_text("accelerator-matrix\npytest-xdist\ninterpreted-vllm\n")


def test_emulated_lanes_share_the_light_install_without_requirement_files(nox, project, light):
    with_sessions(project, "")
    output = nox("-s", "rocm-spawn", "cuda-fork", "xpu-spawn", "--", "--emulate", status=0)
    started = re.findall(r"(?m)^started run --gpu (\w+) -- .*--accelerator=(\w+).* (\w+)$", output)
    assert sorted(started) == [
        ("b60", "xpu", "False"),
        ("h100", "cuda", "False"),
        ("mi300x", "rocm", "False"),
    ]
    assert output.count("uv venv") == 1
    wanted = ["torch-2.13.0+cpu", "torchvision-0.28.0", "triton-3.8.0", f"vllm-{DEFAULT_RELEASE}"]
    assert installed(project, "interpreted")[3:] == wanted

    (project / "tools.txt").write_text("accelerator-matrix\npytest-xdist\n")
    output = nox("--reuse-venv=never", "-s", "rocm-spawn", "--", "--emulate")
    assert re.search(r"needs interpreted-vllm, .* Add it to what Matrix\(install", output)


def test_emulation_ignores_the_gpu_at_hand_and_the_policy_alone_does_not(nox, project, light):
    has_a_gpu = "from accelerator_matrix._vendors import rocm; rocm.absence = lambda: None\n"
    (project / "noxfile.py").write_text(has_a_gpu + NOXFILE)
    output = nox("-s", "rocm-spawn", "cuda-fork", "--", "--emulate", status=0)
    assert re.findall(r"(?m)^started run --gpu (\w+)", output) == ["mi300x", "h100"]

    (project / "pins/rocm.txt").write_text("engine==2.0\n")
    output = nox("-s", "rocm-spawn", "cuda-fork", "--", "--policy-only")
    assert "rocm is present, so rocm-spawn is not emulated" in output
    assert "cuda-fork has only its policy, on rocm" in output
    assert len(re.findall(r"vLLM is not installed in \S+/engine-rocm/", output)) == 2
    assert "cpu-fork is not emulated" in nox("-s", "cpu-fork", "--", "--emulate")


def test_a_session_of_ones_own_gets_the_gpu_that_it_names(nox, project, light):
    session = """
@nox.session(python=False)
def own(session):
    for name in (None, "cpu", "cuda", "xpu"):
        matrix.environment(session, accelerator=name, emulate=True).run("true")
"""
    with_sessions(project, session)
    gpus = re.findall(r"(?m)^started run --gpu (\w+)", nox("-s", "own", status=0))
    assert gpus == ["mi300x", "mi300x", "h100", "b60"]


def test_a_cpu_build_cannot_be_emulated(nox, project, light):
    wheel = make_wheel(project, "vllm", "0.34.0+cpu")
    output = nox("-s", "rocm-spawn", "--", "--emulate", "--vllm", wheel.name)
    assert re.search(r"needs PyPI's build of vLLM, and \S+ has vllm 0.34.0\+cpu", output)


def test_an_emulated_gpu_around_nox_does_not_pass_for_a_real_one(nox, project):
    outer = "import os; os.environ['INTERPRETED_VLLM'] = 'gpu=b60,accelerator=xpu,gib=8'"
    (project / "noxfile.py").write_text(outer + NOXFILE)
    assert "nox itself runs on an emulated b60" in nox("-s", "xpu-spawn")


def test_the_cpu_lanes_install_the_official_wheel_and_what_it_needs_by_url(nox, project):
    folder = project / "index" / DEFAULT_RELEASE / "cpu/vllm"
    folder.mkdir(parents=True)
    needs = [f"triton @ {make_wheel(folder, 'triton', '3.8.0+cpu').as_uri()}"]
    wheel = make_wheel(folder, "vllm", f"{DEFAULT_RELEASE}+cpu", requires=needs)
    row = {"platform_tag": f"manylinux_2_39_{platform.machine()}", "path": wheel.name}
    (folder / "metadata.json").write_text(json.dumps([row]))
    with_sessions(project, f"_matrix.recipes.VLLM_INDEX = {(project / 'index').as_uri()!r}")
    assert "torch is not installed" in nox("-s", "cpu-fork")
    assert installed(project) == ["tool-1.0", "triton-3.8.0+cpu", f"vllm-{DEFAULT_RELEASE}+cpu"]
    (folder / "metadata.json").unlink()
    assert "Reusing" in nox("-s", "cpu-fork")


def test_a_project_without_vllm(nox, project, light):
    make_wheel(project, "pytest", "1", [("pytest.py", "import sys; print('ran', *sys.argv[1:4])")])
    (project / "tools.txt").write_text("accelerator-matrix\npytest-xdist\npytest\n")
    with_sessions(project, "", ", vllm=False")
    output = nox("-s", "cpu-fork", "rocm-spawn", "--", "--emulate", status=0)
    assert "ran --accelerator=cpu --start-method=fork --junit" in output
    assert "ran --accelerator=rocm --start-method=spawn --emulate" in output
    assert installed(project) == ["accelerator_matrix-1", "pytest-1", "pytest_xdist-1"]
    assert "--vllm 0.36.0 has no effect" in nox("-s", "cpu-fork", "--", "--vllm=0.36.0")

    with_sessions(project, "", ", vllm=False, requirements='pins'")
    nox("-s", "cpu-fork", status=0)
    assert "engine-1.0" in installed(project)


def test_a_cuda_environment_downloads_its_kernels_once(nox, project):
    """The package stands in for a CUDA build, whose command installs kernels with uv."""
    script = ("vllm-1.0.data/scripts/vllm", '#!/bin/sh\nuv -V && echo "$@" >> calls\n')
    make_wheel(project, "vllm", "1.0", [script])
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
    with pytest.raises(TypeError, match="vllm='current' is not True or False"):
        Matrix(install=[], vllm="current")
    with pytest.raises(ValueError, match="unknown accelerator 'tpu'"):
        Matrix(install=[]).add_sessions(accelerators=["tpu"])
