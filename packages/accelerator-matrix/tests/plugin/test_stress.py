"""500 leased tests, while SIGKILL hits tests, their children, workers and watchdogs at random."""

import contextlib
import fcntl
import random
import time

import psutil

from accelerator_matrix import _process_tree

TESTS, CAPACITY, WORKER_KILLS = 500, 8, 6

# Every process of a test holds a lock on the test's file, so the files say what is really in use,
# whatever the ledger says.
SUITE = f"""
import fcntl, os, random, subprocess, time
from pathlib import Path
import pytest

def in_use():
    for path in Path("alive").iterdir():
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                yield int(path.suffix[1:])

def case(index):
    size = random.Random(index).choice([1, 1, 2, 3, 5, 8])
    return pytest.param(index, size, id=str(index), marks=pytest.mark.device_memory(gib=size / 64))

@pytest.mark.parametrize(("index", "size"), [case(index) for index in range({TESTS})])
def test_it(index, size):
    with open("census", "a") as census:
        fcntl.flock(census, fcntl.LOCK_EX)
        alive = os.open(f"alive/{{index}}.{{size}}", os.O_CREAT)
        fcntl.flock(alive, fcntl.LOCK_EX)
        print(sum(in_use()), file=census)
    if index % 4 == 0:
        subprocess.Popen(["/bin/sleep", "600"], pass_fds=[alive], env={{}}, start_new_session=True)
    time.sleep(0.01)
    Path(f"finished/{{index}}").touch()
    assert index % 7
"""


def kill_at_random(project, run):
    draw, kills = random.Random(0), {"test": 0, "worker": 0}
    # Not near the end, where xdist does not replace a worker.
    while (done := len(list(project.path.glob("finished/*")))) < 0.7 * TESTS:
        assert run.process.poll() is None, run.output
        time.sleep(draw.uniform(0, 0.1))
        with contextlib.suppress(psutil.Error, IndexError):
            claim = draw.choice(project.claims())
            if kills["worker"] < min(WORKER_KILLS, done // 40):
                # Holding, waiting or writing the ledger; every other time with its watchdog.
                victims = project.watchdogs(claim["pid"]) if kills["worker"] % 2 else []
                for victim in [*victims, psutil.Process(claim["pid"])]:
                    victim.kill()
                kills["worker"] += 1
            elif kills["test"] < done // 8:
                psutil.Process(draw.choice(sorted(_process_tree.members([claim["mark"]])))).kill()
                kills["test"] += 1
    return kills


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_random_kills_lose_nothing_and_leave_nothing(project):
    project.write(test_it=SUITE)
    for folder in ("alive", "finished"):
        (project.path / folder).mkdir()
    workers = ("-p", "xdist", "-n4", "--max-worker-restart=99", "--tb=line", "--assert=plain")
    run = project.start("--start-method=fork", f"--device-memory-gib={CAPACITY / 64}", *workers)
    kills = kill_at_random(project, run)
    run.wait()

    assert kills["worker"] > 1
    assert kills["test"] > 5
    for index in range(TESTS):
        outcome, text = run.outcomes[f"test_it[{index}]"], run.text[f"test_it[{index}]"]
        finished = (project.path / "finished" / str(index)).exists()
        if "SIGKILL" in text or "crashed while running" in text:
            assert outcome != "passed"
            assert finished or "passed" not in outcome
        else:
            assert (finished, outcome) == (True, "passed" if index % 7 else "failed")
    census = [int(word) for word in (project.path / "census").read_text().split()]
    assert max(census) == CAPACITY
    assert project.claims() == []
    assert list(filter(is_locked, project.path.glob("alive/*"))) == []
