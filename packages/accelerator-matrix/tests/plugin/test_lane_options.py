"""The options, the markers that select tests, and the start method really used."""

import re
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from accelerator_matrix._devices import absence

XDIST = ("-p", "xdist", "-n2")
with pytest.MonkeyPatch.context() as patch:
    patch.delenv("INTERPRETED_VLLM", raising=False)
    ABSENT = next(name for name in ("rocm", "xpu", "cuda") if absence(name))

# Stands in for a GPU build of torch, of which the plugin asks one thing.
TORCH = """
class cuda:
    initialised = False
    is_initialized = classmethod(lambda cls: cls.initialised)
"""


def test_an_unused_plugin_loads_nothing_and_changes_nothing(project):
    project.write(
        test_it="""
        import multiprocessing, os, sys

        def test_it():
            ours = {name for name in sys.modules if name.startswith("accelerator_matrix")}
            assert ours == {"accelerator_matrix", "accelerator_matrix._plugin"}
            assert not {"psutil", "filelock", "torch", "vllm", "nox"} & set(sys.modules)
            assert "VLLM_WORKER_MULTIPROC_METHOD" not in os.environ
            assert multiprocessing.get_start_method(allow_none=True) is None
        """
    )
    run = project.run(detect=True)
    assert (run.status, "lane:" in run.output) == (0, False)


def test_the_public_names_need_the_standard_library_only():
    script = """
import sys
before = set(sys.modules)
from accelerator_matrix import *
print(DeviceLease.__name__, Lane.__name__)
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["DeviceLease Lane", "{'accelerator_matrix'}"]


@pytest.mark.parametrize(
    ("start_method", "for_vllm"), [("fork", "fork"), ("spawn", "spawn"), ("forkserver", "spawn")]
)
def test_the_start_method_is_in_force_in_xdist_workers(project, start_method, for_vllm):
    project.write(
        test_it=f"""
        import multiprocessing, os

        def test_it(lane):
            assert (lane.name, lane.emulated) == ("cpu-{start_method}", False)
            assert multiprocessing.get_start_method() == "{start_method}"
            assert os.environ["VLLM_WORKER_MULTIPROC_METHOD"] == "{for_vllm}"
            assert "DETERMINISM_KWARGS_PLATFORM" not in os.environ
        """
    )
    other = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn" if for_vllm == "fork" else "fork"}
    run = project.run(f"--start-method={start_method}", "-p", "xdist", "-n1", **other)
    assert run.status == 0
    assert f"lane: cpu-{start_method}\n" in run.output
    assert "overridden" not in run.output


def test_a_run_in_process_undoes_what_it_set(project):
    project.write(
        test_inner="def test_inner(): pass",
        test_outer=f"""
        import multiprocessing, os, pytest

        def test_outer():
            before = dict(os.environ, PYTEST_CURRENT_TEST="")
            lane = ["--accelerator={ABSENT}", "--emulate", "--start-method=spawn"]
            assert pytest.main(["-p", "accelerator_matrix", *lane, "test_inner.py"]) == 0
            assert dict(os.environ, PYTEST_CURRENT_TEST="") == before
            assert multiprocessing.get_start_method(allow_none=True) is None
            os.environ["PYTEST_CURRENT_TEST"] = ""
        """,
    )
    assert project.run("test_outer.py").status == 0


def test_emulation_runs_the_lanes_policy_on_the_hardware_at_hand(project):
    project.write(
        test_it=f"""
        import os, pytest
        from accelerator_matrix._devices import detect_accelerator

        @pytest.mark.accelerator("{ABSENT}")
        @pytest.mark.start_method("spawn", "forkserver")
        def test_policy(lane):
            assert (lane.accelerator, lane.emulated) == ("{ABSENT}", True)
            assert os.environ["DETERMINISM_KWARGS_PLATFORM"] == "{ABSENT}"

        @pytest.mark.device_memory(gib=0.01)
        def test_lease(lane, device_lease, worker_id):
            assert worker_id.startswith("gw")
            assert device_lease.accelerator == detect_accelerator()
            test_policy(lane)

        @pytest.mark.accelerator("{ABSENT}")
        @pytest.mark.device_memory(gib=0.01)
        def test_real_device(): pass

        @pytest.mark.accelerator("cpu")
        def test_other_accelerator(): pass

        @pytest.mark.start_method("spawn")
        class TestEveryMarkerCounts:
            @pytest.mark.start_method("fork")
            def test_other_method(self): pass
        """
    )
    lane = (f"--accelerator={ABSENT}", "--start-method=spawn", "--emulate")
    run = project.run(*lane, *XDIST, "-q", "--junitxml=junit.xml")
    assert run.outcomes["test_policy"] == run.outcomes["test_lease"] == "passed"
    assert f"needs a {ABSENT} device" in run.text["test_real_device"]
    assert f"cpu; the lane is {ABSENT}-spawn" in run.text["test_other_accelerator"]
    assert "needs start method fork" in run.text["TestEveryMarkerCounts::test_other_method"]
    assert re.search(
        rf"lane: {ABSENT}-spawn \(emulated on \w+\), .* sees no {ABSENT} GPU", run.output
    )
    found = ET.parse(project.path / "junit.xml").findall("testsuite/properties/property")
    properties = {element.get("name"): element.get("value") for element in found}
    assert (properties["lane"], properties["emulated"]) == (f"{ABSENT}-spawn", "true")


@pytest.fixture
def run_here(pytester, monkeypatch):
    """In this process, which is quick, for runs that end before any test."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_here(*args):
        result = pytester.runpytest_inprocess("-p", "accelerator_matrix._plugin", *args)
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        return result.stderr.str()

    return run_here


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--accelerator=tpu", "'tpu'; choose from cpu, cuda, rocm, xpu"),
        (f"--accelerator={ABSENT}", "Add --emulate"),
        ("--start-method=thread", "'thread'; choose from fork, spawn, forkserver"),
        ("--emulate", "add --accelerator"),
        ("--strict-start-method", "needs --start-method"),
        ("--device-memory-gib=0", "--device-memory-gib must be a positive number"),
        ("--device-memory-gib=nan", "got 'nan'"),
        ("--device-memory-gib=8GB", "got '8GB'"),
        ("--accelerator=cpu -o device_wait_timeout=soon", "device_wait_timeout must be"),
    ],
)
def test_a_wrong_option_is_a_usage_error(run_here, options, message):
    assert message in run_here(*options.split())


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("accelerator()", "name at least one of cpu, cuda"),
        ("accelerator('CUDA')", "unknown accelerator 'CUDA'"),
        ("accelerator(['cuda'])", "unknown accelerator ['cuda']"),
        ("accelerator(name='cuda')", "use accelerator(*names)"),
        ("start_method('thread')", "unknown start method 'thread'"),
        ("isolated('spawn')", "use isolated(*, timeout=None)"),
        ("isolated(timeout=0)", "timeout must be a positive number"),
        ("device_memory()", "use device_memory(gib, devices=1)"),
        ("device_memory(gb=4)", "use device_memory(gib, devices=1)"),
        ("device_memory(gib='4')", "gib must be a positive number"),
        ("device_memory(gib=True)", "gib must be a positive number"),
        ("device_memory(gib=-1)", "gib must be a positive number"),
        ("device_memory(gib=1, devices=1.5)", "devices must be a whole number"),
        ("usefixtures('device_lease')", "add @pytest.mark.device_memory(gib=N)"),
    ],
)
def test_a_wrong_marker_is_a_usage_error_at_collection(pytester, run_here, marker, message):
    pytester.makepyfile(test_wrong=f"import pytest\n@pytest.mark.{marker}\ndef test_it(): pass")
    error = run_here("--collect-only")
    assert "test_wrong.py::test_it" in error
    assert message in error


def test_a_wrong_marker_is_named_under_xdist(project):
    project.write(test_it="import pytest\n@pytest.mark.accelerator('tpu')\ndef test_it(): pass")
    run = project.run("-p", "xdist", "-n1")
    assert (run.status, run.outcomes) == (pytest.ExitCode.USAGE_ERROR, {})
    assert "unknown accelerator 'tpu'" in run.output
    assert "INTERNALERROR" not in run.output


OVERRIDES = """
import multiprocessing, os, pytest
VARIABLE = "VLLM_WORKER_MULTIPROC_METHOD"

def test_sets_it():
    os.environ[VARIABLE] = "spawn"

def test_monkeypatches_it(monkeypatch):
    monkeypatch.setenv(VARIABLE, "spawn")

@pytest.mark.isolated
def test_sets_it_in_child():
    multiprocessing.set_start_method("spawn", force=True)

def test_server_logs_it():
    print(f"Overriding {VARIABLE} to 'spawn'. See the docs. Reasons: CUDA is initialized")

def test_innocent():
    assert os.environ[VARIABLE] == multiprocessing.get_start_method() == "fork"
"""


def test_overrides_are_named_and_undone(project):
    on_import = "import os; os.environ['VLLM_WORKER_MULTIPROC_METHOD'] = 'spawn'"
    project.write(test_it=OVERRIDES, test_module=on_import)
    run = project.run("--start-method=fork", *XDIST)
    assert run.status == 0
    assert run.output.partition("start method overridden")[2].splitlines()[1:-2] == [
        "importing test_module.py: vLLM's start method became spawn, not fork",
        "test_it.py::test_monkeypatches_it: vLLM's start method became spawn, not fork",
        "test_it.py::test_server_logs_it: "
        "vLLM's start method became spawn, not fork (CUDA is initialized)",
        "test_it.py::test_sets_it: vLLM's start method became spawn, not fork",
        "test_it.py::test_sets_it_in_child: multiprocessing's start method became spawn, not fork",
    ]


def test_overrides_fail_when_strict(project, capsys):
    project.write(test_it=OVERRIDES)
    run = project.run("--start-method=fork", "--strict-start-method")
    assert list(run.outcomes.values()) == ["failed"] * 4 + ["passed"]
    assert "--strict-start-method: vLLM's start method became spawn" in run.text["test_sets_it"]
    capsys.readouterr()  # The lane that runs this test would take the echoed notice for its own.


@pytest.mark.parametrize(
    ("file", "source", "culprit"),
    [
        ("conftest", "{}", "a conftest.py or a plugin"),
        ("test_b", "{}", "importing test_b.py"),
        ("test_b", "def test_guilty(): {}", "test_b.py::test_guilty"),
    ],
)
def test_a_fork_lane_names_who_initialised_the_device(project, file, source, culprit):
    initialise = "import torch; torch.cuda.initialised = True"
    project.write(
        torch=TORCH,
        test_a=f"import pytest, torch\n@pytest.mark.isolated\ndef test_child(): {initialise}",
        test_c="def test_later(): pass",
        **{file: source.format(initialise)},
    )
    lines = project.run("--start-method=fork").output.splitlines()
    assert [line for line in lines if line.endswith("initialised the device")] == [
        f"{culprit} initialised the device"
    ]


def test_a_preload_that_initialises_the_device_is_refused(project):
    project.write(
        torch=TORCH,
        eager="import torch; torch.cuda.initialised = True",
        test_it="import pytest\n@pytest.mark.isolated\ndef test_it(): pass",
    )
    run = project.run("--start-method=forkserver", "-o", "forkserver_preload=torch eager")
    assert "initialised by importing 'eager'" in run.text["test_it"]
