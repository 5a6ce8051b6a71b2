"""Every process that an isolated test starts ends with it."""

import os
import signal

import pytest

HANGS = """
import os, time, pytest
from helpers import escapee, note

@pytest.fixture
def resource():
    yield
    note("torn_down")

@pytest.mark.device_memory(gib=0.01)
def test_hangs(resource):
    note("pids", os.getpid(), escapee())
    time.sleep(600)
"""


def test_leaks_are_ended_before_the_next_test_and_reported(project, method):
    project.write(
        test_it="""
        import multiprocessing, os, subprocess, time
        import psutil, pytest
        from helpers import escapee, note

        @pytest.fixture(scope="module")
        def bystander():
            with subprocess.Popen(["sleep", "601"], start_new_session=True) as process:
                yield process
                process.kill()

        def test_starts_a_bystander(bystander):
            pass

        @pytest.mark.isolated
        def test_leaks():
            fork = multiprocessing.get_context("fork")
            joined_at_exit = fork.Process(target=time.sleep, args=[600])
            joined_at_exit.start()
            note("leaked", escapee(), joined_at_exit.pid)

        @pytest.mark.isolated
        def test_leaks_and_crashes():
            note("left_by_crash", escapee())
            os._exit(1)

        @pytest.mark.isolated
        def test_tidy():
            with multiprocessing.Pool(1) as pool:
                assert pool.apply(abs, [-1]) == 1

        def test_they_are_gone(bystander):
            pids = (open("leaked").read() + " " + open("left_by_crash").read()).split()
            for process in psutil.process_iter(["status"]):
                assert str(process.pid) not in pids or process.info["status"] == "zombie"
            assert bystander.poll() is None
        """
    )
    run = project.run(method)
    assert run.outcomes["test_they_are_gone"] == run.outcomes["test_leaks"] == "passed"
    for pid in project.pids("leaked"):
        assert f"test_it.py::test_leaks: pid {pid} (" in run.output
    assert "leaked_processes" in run.properties["test_leaks_and_crashes"]
    assert (run.outcomes["test_tidy"], run.properties["test_tidy"]) == ("passed", {})


@pytest.mark.parametrize("mark_in", ["a resource limit", "the environment"])
def test_a_descendant_that_ignores_sigterm_is_killed(project, mark_in):
    if mark_in == "the environment":
        project.write(conftest="import resource; resource.setrlimit(10, (99, 99))")
    project.write(
        test_it="""
        import subprocess, pytest
        from helpers import note, wait_for

        @pytest.mark.isolated
        def test_it():
            script = "trap '' TERM; : > deaf; exec sleep 600"
            note("pids", subprocess.Popen(["sh", "-c", script], start_new_session=True).pid)
            wait_for("deaf")
        """
    )
    assert "leaked_processes" in project.run("--start-method=fork").properties["test_it"]
    assert not project.alive(project.pids("pids"))


def test_ctrl_c_tears_down_and_leaves_nothing(project, method):
    project.write(test_it=HANGS)
    run = project.start(method)
    pids = project.pids("pids") + [dog.pid for dog in project.watchdogs(run.process.pid)]
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.wait().status == pytest.ExitCode.INTERRUPTED
    assert (len(pids), project.alive(pids), project.claims()) == (3, [], [])
    assert (project.path / "torn_down").exists()


def test_nothing_outlives_a_killed_pytest(project, method):
    project.write(test_it=HANGS)
    run = project.start(method)
    pids = project.pids("pids") + [dog.pid for dog in project.watchdogs(run.process.pid)]
    os.killpg(run.process.pid, signal.SIGKILL)
    project.wait_until(lambda: not project.alive(pids))


def test_nothing_outlives_a_killed_xdist_worker(project):
    project.write(test_it=HANGS)
    run = project.start("--start-method=fork", "-p", "xdist", "-n1")
    pids = project.pids("pids")
    os.kill(project.claims()[0]["pid"], signal.SIGKILL)
    assert run.wait().outcomes == {"test_hangs": "failed"}
    project.wait_until(lambda: not project.alive(pids))


def test_the_next_lease_ends_orphans_whose_watchdog_died_too(project):
    project.write(test_it=HANGS)
    first = project.start("--start-method=fork", "test_it.py")
    pids = project.pids("pids")
    [watchdog] = project.watchdogs(first.process.pid)
    watchdog.kill()
    first.process.kill()
    first.wait()
    assert project.alive(pids) == pids

    project.write(
        test_next=f"""
        import psutil, pytest

        @pytest.mark.device_memory(gib=0.01)
        def test_next():
            for process in psutil.process_iter(["status"]):
                assert process.pid not in {pids} or process.info["status"] == "zombie"
        """
    )
    assert project.run("--device-memory-gib=0.01", "test_next.py").status == 0
    assert project.claims() == []
