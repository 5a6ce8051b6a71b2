import json
import sys
from pathlib import Path

import pytest

from spec_decode_checks._command.main import main

# The helpers beside this file are imported by name, here and in the engines' processes.
sys.path.append(str(Path(__file__).parent))


@pytest.fixture(autouse=True)
def _temporary_files_stay_with_the_test(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture(autouse=True)
def _toy_engines_are_on_no_emulated_gpu(monkeypatch):
    """A lane's would stand before each replay command."""
    monkeypatch.delenv("INTERPRETED_VLLM", raising=False)


@pytest.fixture
def toy_report():
    """A whole run on the toy engine, in this process."""
    from in_process import compared, launcher
    from toy_engine import ToyEngine

    def report(fault=None, only=None, *, model="toy", thresholds=None, sampled=3000, **kwargs):
        configs = (None, {"length": 3, "fault": fault})
        sides = (launcher(ToyEngine, config, model, **kwargs) for config in configs)
        return compared(*sides, only, thresholds, sampled_tokens=sampled)

    return report


@pytest.fixture
def toy_arguments():
    def arguments(fault=None, model="toy", **kwargs):
        config = json.dumps({"length": 3, "fault": fault})
        engine = ["--engine", "toy_engine:ToyEngine", "--engine-kwargs", json.dumps(kwargs)]
        return [model, *engine, "--speculative-config", config]

    return arguments


@pytest.fixture
def mendable_arguments():
    def arguments(fault=None, **config):
        config = json.dumps({"length": 3, "fault": fault, **config})
        return ["toy", "--engine", "mendable_engines:Mendable", "--speculative-config", config]

    return arguments


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run the command in this process; return its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return run_command
