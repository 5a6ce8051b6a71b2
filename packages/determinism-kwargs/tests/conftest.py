import os

import pytest

from determinism_kwargs._cli.main import main


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    """An emulated lane, or the developer's shell, must not change what these tests see."""
    for name in list(os.environ):
        is_the_lanes_start_method = name == "VLLM_WORKER_MULTIPROC_METHOD"
        if (
            name.startswith(("DETERMINISM_KWARGS_", "INTERPRETED_VLLM", "VLLM_"))
            and not is_the_lanes_start_method
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def cli(capsys):
    """Run the command in this process; return its status, output and error output."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return run
