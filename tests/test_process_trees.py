"""Three packages end process trees, and none may import another. They must agree all the same."""

import fcntl
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from accelerator_matrix import _process_tree
from spec_decode_checks._process_tree import ProcessTree

# The whole tree shares one lock. As with a device, the kernel frees it after the last thread.
LEADER = """
import ctypes, fcntl, os, signal, sys, threading, time

def stay():
    print(os.getpid(), flush=True)
    time.sleep(600)

def in_a_child(work):
    if os.fork() == 0:
        work()

def become_a_zombie_with_a_live_thread():
    def outlive_the_main_thread():
        memory = b"x" * 2**27  # Slow to free, so that not waiting for it shows.
        while open("/proc/self/stat").read().rpartition(")")[2].split()[0] != "Z":
            time.sleep(0.001)
        stay()

    threading.Thread(target=outlive_the_main_thread).start()
    ctypes.CDLL(None).pthread_exit(None)

def keep_forking():
    print(os.getpid(), flush=True)
    for _ in range(200):
        in_a_child(lambda: (os.setpgrp(), time.sleep(600)))
        time.sleep(0.001)
    time.sleep(600)

lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
exec(sys.argv[2])
time.sleep(600)
"""
TREES = {
    "deaf": "signal.signal(signal.SIGTERM, signal.SIG_IGN); in_a_child(stay)",
    "own session": "in_a_child(lambda: (os.setsid(), stay()))",
    "orphan": "in_a_child(stay); os._exit(0)",
    "orphan in its own group": "in_a_child(lambda: (os.setpgrp(), stay())); os._exit(0)",
    "orphan's child in its own session": (
        "in_a_child(lambda: (in_a_child(lambda: (os.setsid(), stay())), time.sleep(600)));"
        "os._exit(0)"
    ),
    "daemon": "in_a_child(lambda: (os.setsid(), stay())); os._exit(0)",
    "zombie with a live thread": "in_a_child(become_a_zombie_with_a_live_thread)",
    "leader that is such a zombie": "become_a_zombie_with_a_live_thread()",
    "still forking": "in_a_child(keep_forking)",
}
ENDINGS = {
    "accelerator-matrix": lambda tree, mark: _process_tree.end([mark]),
    "the other two": lambda tree, mark: tree.end(),
}


@pytest.fixture
def start(tmp_path):
    family, trees = _process_tree.new_family(), []

    def start(code):
        mark, lock = family[len(trees)], tmp_path / f"lock{len(trees)}"
        tree = ProcessTree(
            [sys.executable, "-I", "-S", "-c", LEADER, lock, code],
            os.environ,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: _process_tree.mark_this_process(mark),
        )
        trees.append(tree)
        assert psutil.pid_exists(int(tree.leader.stdout.readline()))
        if "os._exit" in code:
            tree.leader.wait()
        return tree, mark, lock

    yield start
    # Not by the code under test.
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if _process_tree.mark_of(process.pid) in family[: len(trees)]:
                process.kill()
    for tree in trees:
        tree.leader.stdout.close()
        tree.end()


def is_held(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("package", ENDINGS)
def test_a_tree_holds_nothing_once_it_has_been_ended_and_its_neighbour_lives(start, package, tree):
    *_, neighbours_lock = start("stay()")
    started, mark, lock = start(TREES[tree])
    assert is_held(lock)
    ENDINGS[package](started, mark)
    assert (is_held(lock), is_held(neighbours_lock)) == (False, True)


@pytest.mark.parametrize("tree", ["daemon", "own session", "deaf"])
def test_a_tree_ends_when_its_parent_is_killed(tmp_path, tree):
    lock = tmp_path / "lock"
    parent = (
        "import os, sys; from determinism_kwargs._process_tree import ProcessTree;"
        "tree = ProcessTree(sys.argv[1:], os.environ); input()"
    )
    command = [sys.executable, "-c", parent, sys.executable, "-c", LEADER, lock, TREES[tree]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert is_held(lock)
        process.kill()
    deadline = time.monotonic() + 120
    while is_held(lock):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "module", ["_preloading.py", "_process_tree.py", "_secrets.py", "_signals.py"]
)
def test_the_copies_of_a_shared_module_are_equal(module):
    one, other = Path(__file__).parents[1].glob(f"packages/[ds]*/src/*/{module}")
    assert one.read_text("utf-8") == other.read_text("utf-8")
