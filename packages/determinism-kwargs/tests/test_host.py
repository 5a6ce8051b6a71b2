"""The process that forks engines, with a workload of the test's own in place of vLLM's."""

import json
import os
import select
import subprocess
import sys

import pytest

HOST = """
import os, subprocess, sys, time
from determinism_kwargs import _preloading
from determinism_kwargs._measure import host, workload

def observe(witness, hang):
    # A worker that outlives its engine. The pipe reaches its end once both are gone.
    subprocess.Popen(["sleep", "600"], pass_fds=[witness])
    os.write(witness, b"started")
    time.sleep(600 * hang)
    return {"preloaded": host.PRELOAD in sys.argv}

workload.import_vllm, workload.observe = lambda: sys.argv[1], observe
_preloading._works_in_a_fork = "can-fork".__eq__
host.main()
"""


@pytest.fixture
def start(tmp_path):
    reader, witness = os.pipe()

    def start(device, *, hang):
        (tmp_path / "job.json").write_text(json.dumps({"witness": witness, "hang": hang}))
        command = [sys.executable, "-c", HOST, device, "--preload"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [witness]}
        host = subprocess.Popen(command, bufsize=0, **pipes)
        os.close(witness)
        host.stdin.write(f"{json.dumps(str(tmp_path))}\n".encode())
        assert os.read(reader, 7) == b"started"
        return host

    yield start
    assert select.select([reader], [], [], 60)[0], "a process outlived the host"
    assert os.read(reader, 1) == b""
    os.close(reader)


@pytest.mark.parametrize("device", ["can-fork", "initialised-by-import"])
def test_forks_after_the_import_only_where_the_device_allows(start, tmp_path, device):
    with start(device, hang=False) as host:
        assert host.stdout.readline() == b"0\n"
    observation = json.loads((tmp_path / "observation.json").read_text())
    assert observation == {"preloaded": device == "can-fork"}


def test_ends_the_engine_and_its_workers_when_the_probe_is_gone(start):
    with start("can-fork", hang=True) as host:
        host.stdin.close()
        assert host.wait(60) == 0
