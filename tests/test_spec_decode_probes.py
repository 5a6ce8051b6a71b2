"""On a real GPU vLLM compiles its models whole, with the probes of a branch's changes in them."""

import os
import subprocess
import sys

import pytest

from spec_decode_checks._line_probe import RAN, VARIABLE
from spec_decode_checks._sources.diff import Diff
from spec_decode_checks._sources.reading import Source
from spec_decode_checks._sources.trees import Trees, variables_for

OLD = """
import torch

@torch.compile(backend="eager", fullgraph=True, dynamic=True)
def forward(x, self=torch.ones(1)):
    if len(x) == 3:
        x = x * 1
    if len(x) > 3:
        return x
    size = len(x)
    self.add_(0)
    x = x + 0
    return (x > 0) + x if len(x) > 2 else x

assert forward(torch.zeros(3)).tolist() == [0, 0, 0]
"""
NEW = (
    OLD.replace("    if len(x) == 3:\n        x = x * 1\n", "")
    .replace("x + 0", "x + size - size")
    .replace("add_(0)", "add_(1)")
    .replace("return x\n", "return -x\n")
    .replace("(x > 0) + x if len(x) > 2", "(x >= 0) + x if len(x) > 3")
)


@pytest.mark.engine
def test_probes_break_no_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    old, new = ({"vllm/__init__.py": text.encode()} for text in (OLD, NEW))
    diff = Diff(Source(tmp_path, old), Source(tmp_path, new), ())
    diff.watch(tree := Trees(tmp_path, {}).write(new, diff.with_probes()))
    env = os.environ | variables_for(tree, {}) | {VARIABLE: str(tree)}
    env |= {"INTERPRETED_VLLM": "", "TORCHDYNAMO_DISABLE": "0"}
    subprocess.run([sys.executable, "-c", "import vllm"], env=env, check=True)
    found = diff.account((tree / RAN).read_bytes(), [], sees_kernels=False)
    # The removed `if`, `return -x`, the sum, and the last line's condition and its unused arm.
    assert [(each.first, each.ran) for each in found] == [
        (6, True),
        (7, False),
        (9, True),
        (11, False),
    ]
