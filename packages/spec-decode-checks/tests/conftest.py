import json
from pathlib import Path

import pytest

from spec_decode_checks._cli import main
from spec_decode_checks._options import Limits, make_effort
from spec_decode_checks._record.source import Source
from spec_decode_checks._run import run


@pytest.fixture(autouse=True)
def _toy_engine_is_importable(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def toy_report():
    """A whole run on the toy engine, in this process."""
    from toy_engine import ToyEngine

    def report(fault=None, only=None, *, model="toy", limits=None, sampled=3000, **kwargs):
        reference = Source(lambda: ToyEngine(model, None, **kwargs), ())
        config = {"length": 3, "fault": fault}
        candidate = Source(lambda: ToyEngine(model, config, **kwargs), (model,))
        effort = make_effort(only, sampled_tokens=sampled)
        return run(reference, candidate, effort, limits or Limits(), (None, ()), None, lambda *_: 0)

    return report


@pytest.fixture
def toy_arguments():
    def arguments(fault=None, model="toy", **kwargs):
        config = json.dumps({"length": 3, "fault": fault})
        engine = ["--engine", "toy_engine:ToyEngine", "--engine-kwargs", json.dumps(kwargs)]
        return [model, *engine, "--speculative-config", config]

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
