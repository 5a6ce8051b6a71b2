"""The command, up to the point where it hands over. The engine tests go on from there."""

import os
import signal
import subprocess
import sys

import pytest

from interpreted_vllm._cli import main
from interpreted_vllm._settings import VARIABLE

SHOW_ARGUMENTS = "import sys; print(sys.argv[1:]); sys.exit(7)"


@pytest.fixture
def environment():
    return {name: value for name, value in os.environ.items() if name != VARIABLE}


@pytest.fixture
def run(tmp_path, environment):
    """Run the command where the metadata names these versions. Nothing imports the packages."""

    def run(*arguments, vllm="0.36.0", triton="3.8.0"):
        for name, version in {"vllm": vllm, "triton": triton}.items():
            (tmp_path / f"{name}-0.dist-info").mkdir(exist_ok=True)
            (tmp_path / f"{name}-0.dist-info/METADATA").write_text(f"Version: {version}\n")
        return subprocess.run(
            [sys.executable, "-m", "interpreted_vllm", "run", *arguments],
            env=environment | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return run


def test_arguments_and_exit_status_pass_through(run):
    arguments = ["--", "--any-version", "a b", "$HOME", ""]
    done = run("--", "python", "-c", SHOW_ARGUMENTS, *arguments)
    assert (done.returncode, done.stdout) == (7, f"{arguments}\n")
    assert done.stderr.endswith("0.36.0 and Triton 3.8.0, on an emulated AMD Instinct MI300X\n")


@pytest.mark.parametrize("name", ["TERM", "PIPE"])
def test_a_signal_ends_the_command_as_it_would_alone(run, name):
    assert run("--", "sh", "-c", f"kill -{name} $$").returncode == -signal.Signals[f"SIG{name}"]


SHOW_GPU = """
import os, amdsmi
amdsmi.amdsmi_init()
[gpu] = amdsmi.amdsmi_get_processor_handles()
architecture = amdsmi.amdsmi_get_gpu_asic_info(gpu)["target_graphics_version"]
size = amdsmi.amdsmi_get_gpu_memory_total(gpu, amdsmi.AmdSmiMemoryType.VRAM)
print(architecture, size / 2**30, os.environ.get("HIP_VISIBLE_DEVICES"))
"""


def test_a_grandchild_sees_the_gpu_whatever_mask_was_meant_for_the_real_ones(run, environment):
    environment["HIP_VISIBLE_DEVICES"] = "3"
    shell = ["sh", "-c", 'PYTHONPATH=/elsewhere python -c "$0"', SHOW_GPU]
    assert run("--gpu", "mi355x", "--memory", "1.5", "--", *shell).stdout == "gfx950 1.5 None\n"


@pytest.mark.parametrize(
    ("outer", "options", "seen"),
    [
        ("", "", "gpu=mi300x,accelerator=rocm,gib=16,cpu-tensors"),
        ("", "--gpu mi300x", "gpu=mi300x,accelerator=rocm,gib=16"),
        ("gpu=h100,gib=2", "--any-version", "gpu=h100,accelerator=cuda,gib=2,any-version"),
        ("gpu=h100,compile", "--gpu mi355x", "gpu=mi355x,accelerator=rocm,gib=16,compile"),
        ("gpu=h100", "--compile", "gpu=h100,accelerator=cuda,gib=16,compile"),
        ("any-version", "--gpu b60", "gpu=b60,accelerator=xpu,gib=16,any-version"),
    ],
)
def test_the_variable_tells_other_tools_the_gpu(run, environment, outer, options, seen):
    environment[VARIABLE] = outer
    assert run(*options.split(), "--", "printenv", VARIABLE).stdout == f"{seen}\n"


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--gpu=a100", "mi300x"),
        *((f"--memory={n}", "0.01 to 1024") for n in ("0", "nan", "8G")),
        *((f"--gpus={n}", "from 1 to 8") for n in ("0", "9", "two")),
    ],
)
def test_a_bad_value_is_named_with_the_good_ones(run, option, named):
    done = run(option, "--", "true")
    assert done.returncode == 2
    assert repr(option.partition("=")[2]) in done.stderr
    assert named in done.stderr.splitlines()[-1]


def test_there_is_no_compiler_for_intels_gpu(run):
    done = run("--gpu=b60", "--compile", "--", "true")
    assert (done.returncode, "b60; leave out --compile" in done.stderr) == (2, True)


def test_a_child_that_is_asked_for_an_unknown_gpu_does_not_run_without_one(environment):
    env = environment | {VARIABLE: "gpu=a100"}
    done = subprocess.run([sys.executable, "-c", "print(1)"], env=env, capture_output=True)
    assert (done.returncode, done.stdout, b"no GPU 'a100'" in done.stderr) == (2, b"", True)


def test_unasked_it_is_not_even_imported(environment):
    script = "import sys; print({'interpreted_vllm', 'wrapt'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"set()\n"


@pytest.mark.parametrize(
    ("versions", "named"),
    [
        ({"vllm": "0.32.0"}, "vLLM 0.32.0"),
        ({"vllm": "0.37.0rc1"}, "vLLM 0.37.0rc1"),
        ({"triton": "3.2.0"}, "Triton 3.2.0"),
    ],
)
def test_an_untested_release_is_refused_unless_it_is_asked_for(run, versions, named):
    done = run("--", "true", **versions)
    assert done.returncode == 2
    assert f"interpreted-vllm does not support {named}: install a release from" in done.stderr
    assert run("--any-version", "--", "true", **versions).returncode == 0


def test_a_cpu_build_is_refused(run):
    done = run("--any-version", "--", "true", vllm="0.36.0+cpu")
    assert (done.returncode, "the CPU build of vLLM (0.36.0+cpu)" in done.stderr) == (2, True)


def test_without_vllm_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("importlib.metadata.Distribution.discover", _only_this_package())
    assert main(["run", "--", "true"]) == 2
    assert "found none: pip install 'vllm==0.36.*'" in capsys.readouterr().err


def _only_this_package():
    from importlib.metadata import distribution

    own = distribution("interpreted-vllm")
    return lambda name=None, **_: iter([own] if name == own.name else [])


def test_a_program_of_another_environment_would_not_be_interpreted(run, tmp_path):
    other = tmp_path / "other" / "bin" / "vllm"
    other.parent.mkdir(parents=True)
    other.write_text("#!/bin/sh\n")
    other.chmod(0o755)
    done = run("--", str(other))
    assert (done.returncode, f"the environment {tmp_path / 'other'}" in done.stderr) == (2, True)
    other.with_name("interpreted-vllm").touch()
    assert run("--", str(other)).returncode == 0


def test_a_command_that_cannot_run(run, tmp_path):
    (tmp_path / "script.py").touch()
    statuses = [run("--", *c).returncode for c in ([], ["no-such"], [str(tmp_path / "script.py")])]
    assert statuses == [2, 127, 126]
    assert "cannot run 'no-such' (No such file or directory)" in run("no-such").stderr
