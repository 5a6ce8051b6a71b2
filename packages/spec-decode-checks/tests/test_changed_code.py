"""Whether a change ran: each pair of modules is diffed, given its probes and imported for real."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from spec_decode_checks._line_probe import RAN, VARIABLE
from spec_decode_checks._sources.diff import Diff
from spec_decode_checks._sources.hunks import edits, with_reverted
from spec_decode_checks._sources.reach import ENGINE_ARGUMENTS
from spec_decode_checks._sources.reading import Source
from spec_decode_checks._sources.trees import Trees, variables_for

MODULE = '''\
"""A docstring."""
from __future__ import annotations
from typing import TYPE_CHECKING
import numpy as np

if TYPE_CHECKING:
    import absent

LIMIT = 10
RARE_LIMIT = 20

def clipped(x, rare=False):
    # A comment.
    if rare:
        x = min(x, RARE_LIMIT)
    if x < 0:
        x = 0
    else:
        x += 1
    y = x * 2 if rare else x
    if x > LIMIT or y == -5:
        return LIMIT
    return y

def above(values):
    values = np.array(values)
    return values > 3

def template():
    return open(__file__.replace("module.py", "template.txt")).read()

def warmup_kernels():
    count = 1
    return clipped(count, rare=True)

class Unused:
    size = 1

    def grow(self):
        self.size += 1

    def shrink(self):
        self.size -= 1
'''


@pytest.fixture
def account(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def of(old, new, calls="clipped(1)", had=()):
        old, new = ({"vllm/__init__.py": b"", **files} for files in (old, new))
        diff = Diff(Source(tmp_path, old), Source(tmp_path, new), ())
        tree = Trees(tmp_path, {}).write(new, diff.with_probes())
        diff.watch(tree)
        program = f"import spec_decode_checks._line_probe\nfrom vllm.module import *\n{calls}"
        env = os.environ | variables_for(tree, os.environ) | {VARIABLE: str(tree)}
        subprocess.run([sys.executable, "-c", program], env=env, check=True)
        return diff.account((tree / RAN).read_bytes(), had, sees_kernels=False)

    return of


def changed(old, new, text=MODULE):
    assert text.count(old) == 1
    return {"vllm/module.py": text.encode()}, {"vllm/module.py": text.replace(old, new).encode()}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# A comment.", "# Another,\n\n    # and longer."),
        ("A docstring.", "Another."),
        ("def above(values):\n", 'def above(values):\n    """New."""\n'),
        ("import absent", "import absent, other"),
        ("min(x, RARE_LIMIT)", "min(\n            x,\n            (RARE_LIMIT),\n        )"),
        (MODULE, "\ufeff" + MODULE.replace("\n", "\r\n")),
    ],
    ids=["comment", "docstring", "new-docstring", "typing", "layout", "as-windows-saves-it"],
)
def test_what_is_no_code_is_no_change(account, old, new):
    assert account(*changed(old, new)) == []


@pytest.mark.parametrize(
    ("old", "new", "missing", "reaching"),
    [
        ("min(x, RARE", "max(x, RARE", "clipped(1)", "assert clipped(1, True) == 10"),
        ("x * 2 if", "x * 3 if", "clipped(1)", "assert clipped(1, True) == 6"),
        ("y == -5", "y in (-5,)", "clipped(99)", "clipped(1)"),
        ("x > LIMIT", "x >= LIMIT", "clipped(1), clipped(99)", "clipped(9)"),
        ("x > LIMIT", "x > LIMIT + 1", "clipped(9), clipped(99)", "assert clipped(10) == 11"),
        ("values > 3", "values >= 3", "above([1, 9])", "assert above([3, 9]).all()"),
        ("        x = 0\n", "        pass\n", "clipped(1)", "assert clipped(-1) == -1"),
        ("    else:\n        x += 1\n", "", "clipped(-1)", "assert clipped(1) == 1"),
        ("    if rare:\n        x = min(x, RARE_LIMIT)\n", "", "clipped(1)", "clipped(1, True)"),
        ("RARE_LIMIT = 20", "RARE_LIMIT = 2", "clipped(1)", "assert clipped(9, True) == 6"),
        ("def above(values)", "def above(values=())", "clipped(1)", "above()"),
        ("    size = 1", "    size = 2", "Unused", "Unused().grow()"),
        ("\n    def shrink(self):\n        self.size -= 1\n", "", "Unused", "Unused().grow()"),
        ("        x = 0\n", "        x = 0\n        x -= 1\n", "clipped(1)", "clipped(-1)"),
        ("min(x, RARE", "max(x, RARE", "warmup_kernels()", "warmup_kernels(), clipped(1, 1)"),
        ("count = 1", "count = 2", "clipped(1)", "warmup_kernels()"),
    ],
)
@pytest.mark.parametrize("is_reached", [False, True])
def test_a_change_has_run_only_if_it_could_have_shown(
    account, old, new, missing, reaching, is_reached
):
    [change] = account(*changed(old, new), reaching if is_reached else missing)
    assert (change.ran, bool(change.reach)) == (is_reached, not is_reached)


SUMS = """
def left(budget, tokens, drafts):
    budget -= tokens + drafts
    return max(0, budget - drafts)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    budget -= tokens + drafts\n", ""),
        ("tokens + drafts", "tokens"),
        ("tokens + drafts", "tokens - drafts"),
        ("-= tokens", "+= tokens"),
        ("budget - drafts", "budget - drafts - drafts"),
        ("    return", "    budget += drafts\n    return"),
    ],
)
@pytest.mark.parametrize("drafts", ["0", "np.zeros(1)", "2"])
def test_a_changed_term_has_run_only_if_it_was_not_always_zero(account, old, new, drafts):
    [change] = account(*changed(old, new, SUMS), f"import numpy as np; left(9, 1, {drafts})")
    assert change.ran == (drafts == "2")
    assert change.ran or re.fullmatch(r"a drafter.*\(`drafts` was always 0\)", change.reach)


@pytest.mark.parametrize(
    ("new", "ran"), [("tl.arange(8) <= size", False), ("tl.arange(8) + 1 <= size", True)]
)
def test_a_kernels_line_says_nothing_of_its_boundary(tmp_path, new, ran):
    kernel = "@triton.jit\ndef masked(size):\n    return tl.arange(8) < size\n"
    files = changed("tl.arange(8) < size", new, kernel)
    diff = Diff(*(Source(tmp_path, each) for each in files), ())
    [change] = diff.account(b'["vllm/module.py:3", false]', [], sees_kernels=True)
    assert change.ran == ran


def test_a_boundary_beside_a_call_cannot_be_seen(account):
    text = "def has_room(sizes):\n    return sizes.pop() < 9\n"
    [change] = account(*changed("< 9", "<= 9", text), "assert has_room([1])")
    assert (change.ran, "cannot be seen" in change.reach) == (False, True)


HOOKS = """
class Runner:
    def step(self):
        self.save(1)
        return 2

    def save(self, count):
        "For subclasses."

class Saving(Runner):
    def save(self, count):
        self.count = count
"""


@pytest.mark.parametrize("new", ["pass", "self.save(2)"])
@pytest.mark.parametrize(("runner", "ran"), [("Runner", False), ("Saving", True)])
def test_a_call_of_an_empty_method_has_not_run(account, new, runner, ran):
    [change] = account(*changed("self.save(1)", new, HOOKS), f"{runner}().step()")
    assert (change.ran, "`self.save` is empty" in change.reach) == (ran, not ran)


def test_terms_that_only_swap_places_may_be_zero(account):
    [change] = account(*changed("tokens + drafts", "drafts + tokens", SUMS), "left(9, 1, 0)")
    assert change.ran


def test_a_packages_own_module_is_no_constructor_that_only_a_warm_up_may_run(account):
    old, new = (
        {"vllm/__init__.py": files["vllm/module.py"], "vllm/module.py": b"from vllm import *"}
        for files in changed("min(x, RARE", "max(x, RARE")
    )
    [change] = account(old, new, "warmup_kernels()")
    assert not change.ran


def test_a_comparison_that_is_only_spelled_anew_need_not_differ(account):
    [change] = account(*changed("x > LIMIT", "x >= LIMIT + 1"))
    assert (change.ran, change.first, change.text) == (True, 21, "if x >= LIMIT + 1 or y == -5:")


def test_a_change_that_runs_in_a_spawned_process_counts(account):
    pool = "import multiprocessing as m; m.get_context('spawn').Pool(1).apply(clipped, (-1,))"
    assert account(*changed("x = 0", "x = 1"), pool)[0].ran


@pytest.mark.parametrize(("calls", "ran"), [("clipped(1)", False), ("template()", True)])
def test_a_data_file_has_run_once_it_is_read(account, calls, ran):
    old, new = ({"vllm/module.py": MODULE.encode(), "vllm/template.txt": t} for t in (b"a", b"b"))
    assert [(each.file, each.ran) for each in account(old, new, calls)] == [
        ("vllm/template.txt", ran)
    ]


def test_files_that_cannot_run_here(account):
    old = {
        "vllm/module.py": MODULE.encode(),
        "vllm/gone.py": b"x = 1",
        "vllm/README.md": b"old",
        "csrc/norm.cu": b"int x = 1;",
        "csrc/rope.cu": b'char *s = "//a"; // old',
        "csrc/text.cu": b'char *s = "//a";',
    }
    new = old | {
        "vllm/broken.py": b"def (",
        "vllm/README.md": b"new",
        "csrc/norm.cu": b"int x = 2;",
        "csrc/rope.cu": b'/* new */\r\nchar *s = "//a";',
        "csrc/text.cu": b'char *s = "//b";',
    }
    del new["vllm/gone.py"]
    found = {each.file: each for each in account(old, new) if not each.ran}
    assert [*found] == ["csrc/norm.cu", "csrc/text.cu", "vllm/broken.py", "vllm/gone.py"]
    assert "nothing is compiled" in found["csrc/norm.cu"].reach


@pytest.mark.parametrize(
    ("file", "guard", "had", "hint"),
    [
        ("v1/worker/gpu/model_runner", "current_platform.is_xpu()", [], "--gpu b60"),
        ("v1/attention/ops/rocm_paged", "x", ["--gpu h100"], "--gpu mi300x"),
        ("v1/attention/ops/rocm_paged", "sliding_window", ["--gpu mi300x"], "tiny gpt_oss"),
        ("model_executor/models/qwen3_moe", "x", [], "tiny qwen3_moe"),
        ("v1/core/sched/scheduler", "request.spec_token_ids", [], '"method": "ngram"'),
        ("v1/worker/gpu/spec_decode/eagle/speculator", "x", [], "--drafter eagle3"),
        ("v1/worker/gpu/spec_decode/dflash2/speculator", "x", ['"method": "dflash"'], "dflash2`"),
        ("v1/core/sched/scheduler", "self.scheduler_config.watermark", [], "`watermark`"),
        ("v1/core/sched/scheduler", "draft_slots", ['"method": "ngram"'], "--drafter draft_model"),
        ("v1/worker/gpu/sample/new_trick", "x", [], '{"enable_new_trick_sampling": true}'),
        ("v1/core/sched/scheduler", "x > 7", [], "it is under `if x > 7`"),
    ],
)
def test_it_says_what_would_reach_a_line(account, file, guard, had, hint):
    text = f"def step():\n    if {guard}:\n        return 1\n"
    switches = {ENGINE_ARGUMENTS: b"class Args:\n    enable_new_trick_sampling: bool = False"}
    old, new = (
        {"vllm/module.py": b"", f"vllm/{file}.py": each.encode(), **switches}
        for each in (text, text.replace("return 1", "return 2"))
    )
    [change] = account(old, new, "", had)
    assert hint in change.reach


def test_what_a_compiler_reads_gets_no_probe_and_is_not_said_to_have_run(account):
    text = textwrap.dedent("""
        import dis
        njit = lambda function: function

        @njit
        def total(x):
            return x + 1
        """)
    check = "assert total(1) == 3 and not total.__code__.co_names"
    [change] = account(*changed("x + 1", "x + 2", text), check)
    assert (change.ran, "numba" in change.reach) == (False, True)


def test_shared_bytecode_is_never_that_of_another_content(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    trees = Trees(tmp_path, {})
    for value in ("1", "2", "1"):
        tree = trees.write({"vllm/__init__.py": f"print({value})".encode()})
        env = os.environ | variables_for(tree, {})
        printed = subprocess.check_output([sys.executable, "-c", "import vllm"], env=env, text=True)
        assert printed.strip() == value
    assert list(Path(tmp_path, "cache").rglob("__init__*.pyc"))


def test_each_hunk_can_be_reverted_alone():
    slips = {"LIMIT = 10\n": "", "x = 0": "x = 0\n        x = 1", "size -= 1": "size -= 2"}
    new = MODULE.replace("A comment", "Another")
    for old, slip in slips.items():
        new = new.replace(old, slip)
    found = [edit for edit in edits("a.py", MODULE.encode(), new.encode()) if edit.is_code]
    for edit, (old, slip) in zip(found, slips.items(), strict=True):
        others = [other for other in found if other is not edit]
        alone = MODULE.replace("A comment", "Another").replace(old, slip)
        assert with_reverted(MODULE.encode(), new.encode(), others).decode() == alone
