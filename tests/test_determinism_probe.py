"""The probe on real vLLM, with variance planted through a plugin."""

import json
import signal
import subprocess
import sys
import time
import warnings

import psutil
import pytest

from determinism_kwargs import determinism_kwargs
from determinism_kwargs._measure.candidates import candidates_for
from determinism_kwargs._measure.engines import Engines
from determinism_kwargs._measure.investigation import ExperimentError
from determinism_kwargs._measure.probe import Probe
from determinism_kwargs._platforms import unemulated_platform
from testbed.engine import tiny_engine_kwargs
from testbed.planted_variance import planted, register

pytestmark = [pytest.mark.engine, pytest.mark.device_memory(gib=3)]

TOLERANCE = 1e-4


@pytest.fixture
def engine_kwargs(device_lease, fake_entry_points, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # Spares each boot a compilation for logprobs.
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")  # TF32 would be a cause that nobody planted.
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    fake_entry_points.add("vllm.general_plugins", "planted_variance", register)
    return tiny_engine_kwargs(**device_lease.vllm_kwargs)


def probe_command(model, engine_kwargs, result):
    options = ["--engine-kwargs", json.dumps(engine_kwargs), "--json", result]
    return [sys.executable, "-m", "determinism_kwargs", "probe", model, *options]


def noisy(report):
    return {source for source, gap in report["trials"][0]["gaps"].items() if gap > TOLERANCE}


def by_name(report):
    return {setting["name"]: setting for setting in report["settings"]}


def test_the_command_finds_both_causes_and_its_file_loads(tiny_model, engine_kwargs, tmp_path):
    file = tmp_path / "determinism.json"
    command = probe_command(
        tiny_model.target, engine_kwargs | planted("batch", "prefix_cache"), file
    )
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    report = json.loads(file.read_text())
    expected = {"max_num_seqs": 1, "enable_prefix_caching": False}
    assert (report["kwargs"], report["env"]) == (expected, {})
    assert noisy(report) == {"batch", "prefix_cache"}
    settings = by_name(report)
    for name in expected:
        assert settings[name]["verdict"] == "needed"
        assert settings[name]["gap_before"] > 0.01 > TOLERANCE > settings[name]["gap_after"]
    assert settings["async_scheduling"]["verdict"] == "needless"
    assert settings["async_scheduling"]["throughput_ratio"] > 0
    assert settings["enforce_eager"]["verdict"] == "given"
    assert "Needed: max_num_seqs=1, enable_prefix_caching=False." in result.stdout
    assert "Boot 3: max_num_seqs=1, enable_prefix_caching=False" in result.stderr
    with warnings.catch_warnings(action="error"):
        assert determinism_kwargs(report["measured_on"]["platform"], file=file) == expected


@pytest.mark.slow
def test_each_cause_is_told_from_the_others(tiny_model, engine_kwargs):
    platform = unemulated_platform(None)

    def probe(*faults):
        search = Probe(
            tiny_model.target,
            engine_kwargs | planted(*faults),
            platform=platform,
            candidates=candidates_for(platform, "strict"),
            boot=engines.boot,
            tolerance=TOLERANCE,
            price_needless=False,
        )
        search.run()
        return search.report()

    # One set of hosts for all cases: importing vLLM costs more than the boots do.
    with Engines() as engines:
        for cause, cure in {
            "batch": {"max_num_seqs": 1},
            "prefix_cache": {"enable_prefix_caching": False},
            "chunking": {"max_num_batched_tokens": 8192},
        }.items():
            report = probe(cause)
            assert report["error"] is None
            assert (noisy(report), report["kwargs"], report["boots"]) == ({cause}, cure, 4)
            assert by_name(report)["async_scheduling"]["verdict"] == "needless"

        report = probe("boots")
        assert (noisy(report), report["status"]) == ({"boots"}, "nothing-suffices")

        report = probe("repeats", "crash")
        assert report["status"] == "failed"
        assert "ended by signal 9" in report["error"]
        assert "planted crash" in report["error"]
        assert "repeats" in noisy(report)
        hosts = psutil.Process().children()
    assert not [
        host for host in hosts if host.is_running() and "determinism" in str(host.cmdline())
    ]


def test_ctrl_c_ends_a_hung_engine_and_keeps_the_last_result(tiny_model, engine_kwargs, tmp_path):
    file, hung = tmp_path / "determinism.json", tmp_path / "hung"
    file.write_text('{"status": "found"}')
    hung.mkdir()
    command = probe_command(
        tiny_model.target, engine_kwargs | planted("hang", folder=str(hung)), file
    )
    with subprocess.Popen(
        [*command, "--no-fork"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(hung.iterdir()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert int(next(hung.iterdir()).name) in [child.pid for child in started]
    deadline = time.monotonic() + 60
    while any(map(holds_memory, started)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert file.read_text() == '{"status": "found"}'
    assert json.loads(file.with_suffix(".json.partial").read_text())["status"] == "interrupted"


def test_a_boot_has_a_time_limit(tiny_model, engine_kwargs):
    with Engines(timeout=0.01) as engines, pytest.raises(ExperimentError, match="still busy after"):
        engines.boot({"model": tiny_model.target, **engine_kwargs}, {}, second=False)


def holds_memory(process):
    try:
        return process.memory_info().rss > 0
    except psutil.NoSuchProcess:
        return False
