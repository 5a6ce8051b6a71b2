"""`determinism-kwargs ops` on real torch. Children import it, so pytest's process stays clean."""

import json
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.engine

WITH_PLANTED_OPS = """
import itertools, sys
from determinism_kwargs._cli.main import main
from determinism_kwargs._measure.ops import OPS

def plant(name, operation):
    OPS[name] = lambda torch, random, width: operation

def no_kernel(rows):
    raise RuntimeError("no kernel")

def last_row_apart(rows):
    result = rows * 0
    result[-1] = 0.5 * (len(rows) > 2)
    return result

calls = itertools.count()
plant("exact", lambda rows: rows * 2)
plant("last_row", last_row_apart)
plant("drifting", lambda rows: rows * 0 + next(calls) % 2)
plant("absent", no_kernel)
sys.exit(main())
"""


def ops(*arguments):
    command = [sys.executable, "-c", WITH_PLANTED_OPS, "ops", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_tells_batch_dependence_from_drift_and_from_exactness(tmp_path):
    result = ops("--device", "cpu", "--width", "576", "--json", tmp_path / "ops.json")
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "ops.json").read_text())
    assert (report["format_version"], report["status"]) == (1, "complete")
    found = {(f["op"], f["dtype"], f["batch"]): f for f in report["findings"]}

    def gaps(op, batch=64):
        finding = found[op, "float32", batch]
        return finding["batch_gap"], finding["repeat_gap"]

    # Unplanted: one row is multiplied as a vector, and many as a matrix.
    assert 0 < gaps("linear")[0] < 1e-3
    assert gaps("linear")[1] == 0
    for op in ("attention", "rms_norm", "layer_norm", "softmax", "log_softmax", "sum", "mean"):
        assert gaps(op)[0] < 1e-3 < found[op, "float32", 64]["largest_output"]
    assert gaps("exact") == gaps("last_row", batch=2) == (0, 0)
    assert gaps("last_row") == (0.5, 0)
    assert gaps("drifting")[1] == 1

    depend, vary, absent = result.stdout.splitlines()[-3:]
    assert depend.startswith("Depend on the batch on cpu: linear (float32)")
    assert "exact" not in depend
    assert vary.startswith("Vary from run to run on cpu: drifting (float32)")
    assert absent.startswith("Could not run absent (float32)")


@pytest.mark.interpreted
def test_an_emulated_gpu_is_named_as_one():
    result = ops("--op", "exact", "--dtype", "float32", "--width", "64", "--batch", "2")
    assert re.search(r"Depend on the batch on \S+ \(emulated \w+\): none", result.stdout), result


def test_a_device_that_is_not_there():
    result = ops("--device", "cuda:99")
    assert result.returncode == 2
    assert "torch cannot use --device 'cuda:99'" in result.stderr
