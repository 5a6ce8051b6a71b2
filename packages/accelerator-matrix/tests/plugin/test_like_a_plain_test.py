"""What works in a plain test works in an isolated one."""

import os
import pty
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

RERUNS = ("-p", "rerunfailures", "-p", "timeout")
ATTEMPTS = """
import os, time, pytest
pytestmark = pytest.mark.isolated

@pytest.fixture
def attempt(request):
    with open(request.node.name, "a") as file:
        file.write(".")
    return os.path.getsize(request.node.name)
"""


def test_a_fixture_shared_with_plain_tests_is_never_alive_twice(project, method):
    project.write(
        test_it="""
        import os, pytest
        EVENTS = []

        @pytest.fixture(scope="session")
        def unrelated(tmp_path_factory):
            EVENTS.append("unrelated")
            yield

        @pytest.fixture(scope="module")
        def exclusive(request):
            os.mkdir("taken")
            request.addfinalizer(lambda: os.rmdir("taken"))

        @pytest.fixture(scope="module")
        def relies_on_it_unsaid():
            open("taken/file", "x").close()
            yield
            os.remove("taken/file")

        def test_before(unrelated, exclusive, relies_on_it_unsaid): pass

        @pytest.mark.isolated
        def test_isolated(exclusive, tmp_path, tmp_path_factory): pass

        def test_after(unrelated, exclusive, relies_on_it_unsaid):
            assert os.path.exists("taken/file") and EVENTS == ["unrelated"]
        """
    )
    assert list(project.run(method).outcomes.values()) == ["passed"] * 3
    assert not (project.path / "taken").exists()


def test_a_fixture_that_is_not_shared_stays_with_the_parent(project):
    project.write(
        test_it="""
        import os, pytest

        @pytest.fixture(scope="module")
        def kept():
            try:
                yield
            finally:
                with open("log", "a") as file:
                    print(os.getpid(), file=file)

        def test_before(kept): pass

        @pytest.mark.isolated
        def test_isolated():
            assert not os.path.exists("log")
        """
    )
    run = project.run("--start-method=fork")
    assert (run.status, project.pids("log")) == (0, [run.process.pid])


def test_a_test_may_start_and_signal_a_group_or_session(project, method):
    project.write(
        test_it="""
        import os, signal, pytest
        pytestmark = pytest.mark.isolated

        def test_group():
            os.setpgrp()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(os.getpid(), signal.SIGTERM)

        def test_kills_its_group():
            os.killpg(os.getpgrp(), signal.SIGKILL)

        def test_session():
            os.setsid()
        """
    )
    assert list(project.run(method).outcomes.values()) == ["passed", "failed", "passed"]


def test_a_test_may_read_the_terminal(project, method):
    project.write(
        test_it="import pytest\n@pytest.mark.isolated(timeout=60)\n"
        "def test_it(): assert input() == 'typed'"
    )
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"typed\n")
    command = [sys.executable, "-m", "pytest", "-p", "accelerator_matrix", "-s", method]
    try:
        subprocess.run(
            [*command, "--accelerator=cpu"],
            env=project.env,
            preexec_fn=lambda: (stdout := os.dup(1), os.login_tty(terminal), os.dup2(stdout, 1)),
            check=True,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_junit_gets_suite_properties_once_and_attributes(project, method):
    project.write(
        test_it="""
        import os, pytest
        pytestmark = pytest.mark.isolated

        @pytest.fixture(scope="session", autouse=True)
        def device(record_testsuite_property):
            record_testsuite_property("gpu", "H100")

        def test_records(record_xml_attribute):
            record_xml_attribute("owner", "me")

        def test_crashes(record_testsuite_property):
            record_testsuite_property("before", 1)
            os._exit(1)
        """
    )
    run = project.run(method, "--junitxml=junit.xml", "-o", "junit_family=xunit1")
    assert run.outcomes == {"test_records": "passed", "test_crashes": "failed"}
    suite = ET.parse(project.path / "junit.xml").find("testsuite")
    properties = [(p.get("name"), p.get("value")) for p in suite.findall("properties/property")]
    assert properties[-2:] == [("gpu", "H100"), ("before", "1")]
    assert properties.count(("gpu", "H100")) == 1
    assert [case.get("owner") for case in suite.iter("testcase")] == ["me", None]


@pytest.mark.parametrize("options", ["fork", "fork -p xdist -n1", "forkserver"])
def test_failures_crashes_and_time_outs_share_one_count_of_reruns(project, options):
    project.write(
        test_it=ATTEMPTS
        + """
SEEN = []

def test_keeps_its_process_after_a_failure():
    SEEN.append(1)
    assert len(SEEN) == 2

@pytest.mark.timeout(1, func_only=True)
def test_slow_once(attempt):
    time.sleep(600 if attempt == 1 else 0)

def test_fails_then_crashes_then_passes(attempt, request):
    assert request.node.execution_count == attempt > 1
    if attempt == 2:
        os._exit(1)

def test_crashes_then_fails(attempt):
    assert attempt == 1
    os._exit(1)

@pytest.mark.flaky(reruns=1)
def test_always_crashes():
    os._exit(1)

@pytest.mark.flaky(only_rerun="Timeout")
def test_other_cause():
    os._exit(1)

@pytest.mark.flaky(rerun_except="status 1")
def test_excepted_cause():
    os._exit(1)

@pytest.mark.flaky(condition=False)
def test_condition():
    os._exit(1)

@pytest.mark.flaky(reruns=0)
def test_dies_in_teardown(request):
    request.addfinalizer(lambda: os._exit(1))
    assert "call" == "kept"
"""
    )
    run = project.run(*f"--start-method={options}".split(), *RERUNS, "--reruns=2")
    assert run.outcomes == {
        "test_keeps_its_process_after_a_failure": "rerun, passed",
        "test_slow_once": "rerun, passed",
        "test_fails_then_crashes_then_passes": "rerun, rerun, passed",
        "test_crashes_then_fails": "rerun, rerun, failed",
        "test_always_crashes": "rerun, failed",
        "test_other_cause": "failed",
        "test_excepted_cause": "failed",
        "test_condition": "failed",
        "test_dies_in_teardown": "failed, teardown error",
    }
    assert "'call' == 'kept'" in run.text["test_dies_in_teardown"]


def test_the_limit_on_a_runs_reruns_counts_every_process(project):
    project.write(
        test_it=ATTEMPTS
        + """
def test_a(attempt): assert attempt == 2
def test_b(attempt): attempt == 2 or os._exit(1)
def test_c(attempt): assert attempt == 2
def test_d(attempt): attempt == 2 or os._exit(1)
"""
    )
    run = project.run("--start-method=fork", *RERUNS, "--reruns=1", "--max-suite-reruns=2")
    assert list(run.outcomes.values()) == ["rerun, passed"] * 2 + ["failed"] * 2


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 has no subtests")
def test_a_rerun_that_passes_takes_back_a_failed_subtest(project):
    project.write(
        test_it=ATTEMPTS
        + """
def test_it(attempt, subtests):
    with subtests.test():
        assert attempt == 2
"""
    )
    assert project.run("--start-method=fork", *RERUNS, "--reruns=1").status == 0
