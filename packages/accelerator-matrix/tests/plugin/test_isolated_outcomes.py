"""An isolated test's true outcome comes back, by every start method."""

import json
import os
import xml.etree.ElementTree as ET

import pytest

PLUGINS = ("-p", "asyncio", "-p", "timeout")

OUTCOMES = r"""
import asyncio, ctypes, os, signal, sys, time, unittest, uuid, warnings
import pytest

pytestmark = pytest.mark.isolated

@pytest.fixture
def bad_setup():
    raise RuntimeError("no set-up")

@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError("no teardown")

@pytest.fixture
def dies_in_setup():
    os._exit(3)

@pytest.fixture
def dies_in_teardown():
    yield
    os.kill(os.getpid(), signal.SIGKILL)

class OddWarning(DeprecationWarning):
    def __init__(self, a, b):
        super().__init__(f"{a} then {b}")

def test_pass(record_property):
    record_property("unsendable", [lambda: 0, 1.5])
    warnings.warn(OddWarning("this", "that"))

def test_assertion():
    print("x" * 3_000_000, "end of stdout")
    os.write(2, b"not utf-8: \xff")
    assert [1, 2] == [1, 3]

def test_skip():
    pytest.skip("not today")

@pytest.mark.xfail(reason="known")
def test_xfail():
    assert False

@pytest.mark.xfail(strict=True)
def test_strict_xpass():
    pass

def test_fail(bad_teardown):
    pytest.fail("on purpose")

def test_setup_error(bad_setup):
    pass

def test_dies_in_setup(dies_in_setup):
    pass

def test_dies_in_teardown(dies_in_teardown):
    assert "call" == "kept"

@pytest.mark.xfail
def test_exit_zero():
    print("last words")
    os._exit(0)

def test_segfault():
    ctypes.string_at(0)

@pytest.mark.timeout(1, func_only=True)
def test_timeout():
    print("before the hang")
    time.sleep(600)

@pytest.mark.asyncio
async def test_async():
    await asyncio.sleep(0)
    assert "async" == "ran"

@pytest.mark.parametrize("value", [0, 1, 2], ids=["a::b [c]/ü'", str(uuid.uuid4()), "-x"])
def test_ids(value):
    assert value != 1

class TestUnit(unittest.TestCase):
    def test_case(self):
        self.assertEqual("unit", "test")
"""


@pytest.mark.parametrize(
    "options",
    [
        "--start-method=fork",
        "--start-method=spawn",
        "--start-method=fork -p xdist -n1",
        "--start-method=forkserver -p xdist -n1",
    ],
)
def test_outcomes(project, options):
    project.write(test_it=OUTCOMES)
    run = project.run(*options.split(), *PLUGINS, "--junitxml=junit.xml")

    by_id = [outcome for name, outcome in run.outcomes.items() if name.startswith("test_ids")]
    assert by_id == ["passed", "failed", "passed"]
    expected = {
        "test_pass": ("passed", ""),
        "test_assertion": ("failed", "At index 1 diff: 2 != 3", "x" * 3_000_000 + " end", "utf-8"),
        "test_skip": ("skipped", "not today"),
        "test_xfail": ("xfailed", "assert False"),
        "test_strict_xpass": ("failed", "XPASS(strict)"),
        "test_fail": ("failed, teardown error", "on purpose", "no teardown"),
        "test_setup_error": ("setup error", "no set-up"),
        "test_dies_in_setup": ("setup error", "exited with status 3"),
        "test_dies_in_teardown": ("failed, teardown error", "'call' == 'kept'", "SIGKILL"),
        "test_exit_zero": ("failed", "status 0 without reporting a result", "last words"),
        "test_segfault": ("failed", "SIGSEGV", "in test_segfault"),
        "test_timeout": ("failed", "timed out after 1 s", "in test_timeout", "before the hang"),
        "test_async": ("failed", "'async' == 'ran'"),
        "TestUnit::test_case": ("failed", "'unit' != 'test'"),
    }
    for name, (outcome, *phrases) in expected.items():
        assert run.outcomes[name] == outcome, name
        assert [phrase[-60:] for phrase in phrases if phrase not in run.text[name]] == [], name
        phases = (
            ["setup", "teardown"] if outcome == "setup error" else ["setup", "call", "teardown"]
        )
        assert run.phases[name] == phases, name
    assert run.output.count("OddWarning: this then that") == 1
    assert run.properties["test_pass"]["unsendable"][1] == 1.5
    assert run.status == pytest.ExitCode.TESTS_FAILED
    cases = ET.parse(project.path / "junit.xml").iter("testcase")
    assert len({case.get("name") for case in cases}) == len(run.outcomes) == 17


def test_the_process_is_started_by_the_lanes_method(project, method):
    project.ini("[pytest]\nforkserver_preload = heavy\nfilterwarnings = error")
    project.write(
        heavy="import os; IMPORTED_IN = os.getpid(); STATE = []",
        test_it="""
        import multiprocessing, os, sys
        import pytest
        from helpers import note

        STATE = []

        def test_in_parent():
            STATE.append(1)
            os.environ["SET_BY_PARENT"] = str(os.getpid())

        @pytest.mark.isolated
        @pytest.mark.parametrize("turn", [1, 2])
        def test_child(turn, lane):
            assert os.getpid() != int(os.environ["SET_BY_PARENT"])
            assert multiprocessing.get_start_method() == lane.start_method
            assert STATE == ([1] if lane.start_method == "fork" else [])
            assert ("heavy" in sys.modules) == (lane.start_method == "forkserver")
            import heavy
            assert heavy.STATE == []
            heavy.STATE.append(1)
            note(f"imported{turn}", heavy.IMPORTED_IN)
        """,
    )
    assert set(project.run(method).outcomes.values()) == {"passed"}
    imported_once = project.pids("imported1") == project.pids("imported2")
    assert imported_once == method.endswith("forkserver")


def test_parent_and_child_keep_to_their_own_fixtures(project, method):
    project.write(
        conftest="""
        import atexit, os, tempfile
        import pytest

        def log(*words):
            with open("log", "a") as file:
                print(*words, file=file)

        @pytest.fixture(scope="module")
        def shared(request, tmp_path_factory):
            owner, folder = os.getpid(), tmp_path_factory.mktemp("kept")
            scratch = tempfile.TemporaryDirectory()
            atexit.register(log, "exit", owner)
            log("up", owner)
            try:
                yield owner
            finally:
                log("down", owner)
            assert os.getpid() == owner and folder.exists() and os.path.exists(scratch.name)
            scratch.cleanup()
            if request.module.PARENT == [owner]:
                raise RuntimeError("the parent's teardown ran")
        """,
        test_a="""
        import os, pytest
        PARENT = []

        def test_before(shared):
            PARENT.append(shared)

        @pytest.mark.isolated
        def test_last_of_its_module(shared):
            assert shared == os.getpid()
        """,
        test_b="def test_next_module(): pass",
    )
    run = project.run(method, "--basetemp=temp")
    assert run.outcomes == {
        "test_before": "passed",
        "test_last_of_its_module": "passed, teardown error",
        "test_next_module": "passed",
    }
    assert "the parent's teardown ran" in run.text["test_last_of_its_module"]
    events = [line.split() for line in (project.path / "log").read_text().splitlines()]
    parent = str(run.process.pid)
    assert [(event, pid == parent) for event, pid in events] == [
        ("up", True),
        ("down", True),
        ("up", False),
        ("down", False),
        ("exit", False),
        ("exit", True),
    ]


@pytest.mark.parametrize(
    "options", ["fork --cov-context=test", "spawn -p xdist -n1", "forkserver --cov-branch"]
)
def test_coverage_is_measured_in_the_child(project, options):
    project.write(
        measured="""
        def in_parent():
            return 1
        def in_child():
            return 2
        def never():
            return 3
        """,
        test_it="""
        import pytest, measured

        def test_parent():
            measured.in_parent()

        @pytest.mark.isolated
        def test_child():
            measured.in_child()
        """,
    )
    coverage = ("-p", "pytest_cov", "--cov=measured", "--cov-report=json")
    assert project.run(*f"--start-method={options}".split(), *coverage).status == 0
    report = json.loads((project.path / "coverage.json").read_text())
    assert report["files"]["measured.py"]["missing_lines"] == [6]
    assert not list(project.path.glob(".coverage.*"))


def test_uncaptured_output_and_the_log_file_get_each_line_once(project, method):
    project.write(
        test_it="""
        import logging, pytest

        @pytest.mark.parametrize("where", ["a", pytest.param("b", marks=pytest.mark.isolated), "c"])
        def test_talk(where):
            print(f"said {where}")
            logging.warning(f"logged {where}")
        """
    )
    run = project.run(method, "-s", "--log-file=log", "--log-file-format=%(message)s")
    assert [run.output.count(f"said {where}") for where in "abc"] == [1, 1, 1]
    assert run.output.count("test session starts") == run.output.count(" passed") == 1
    assert (project.path / "log").read_text() == "logged a\nlogged b\nlogged c\n"


def test_a_time_out_tears_down_and_a_deaf_test_is_killed(project):
    project.write(
        test_it="""
        import signal, time, pytest
        from helpers import note

        @pytest.fixture
        def resource():
            yield
            note("torn_down")

        @pytest.mark.isolated(timeout=1)
        def test_slow(resource):
            time.sleep(600)

        @pytest.mark.isolated(timeout=1)
        def test_deaf():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
            time.sleep(600)
        """
    )
    run = project.run("--start-method=fork", "-o", "faulthandler_timeout=500")
    assert run.outcomes == {"test_slow": "failed", "test_deaf": "failed"}
    assert "timed out after 1 s" in run.text["test_deaf"]
    assert (project.path / "torn_down").exists()


def test_what_happens_after_the_reports_still_counts(project):
    project.write(
        test_it="""
        import atexit, os, threading, time, pytest
        pytestmark = pytest.mark.isolated

        def test_crash_at_exit():
            atexit.register(os.abort)

        def test_thread_left_running():
            threading.Thread(target=time.sleep, args=[600]).start()

        def test_fork_that_falls_through():
            if pid := os.fork():
                os.waitpid(pid, 0)
            assert pid

        def test_interrupt():
            raise KeyboardInterrupt

        def test_stop_the_run():
            pytest.exit("enough", 7)

        def test_never_reached():
            pass
        """
    )
    run = project.run("--start-method=fork")
    assert run.outcomes == {
        "test_crash_at_exit": "passed, teardown error",
        "test_thread_left_running": "passed",
        "test_fork_that_falls_through": "passed",
        "test_interrupt": "failed",
    }
    assert "SIGABRT" in run.text["test_crash_at_exit"]
    assert "SIGINT" in run.text["test_interrupt"]
    assert (run.status, "enough" in run.output) == (7, True)


def test_subtests_are_reported_like_those_of_any_test(project):
    project.write(
        test_it="""
        import unittest, pytest

        class TestPlain(unittest.TestCase):
            def test_parts(self):
                for part in range(3):
                    with self.subTest(part=part):
                        self.assertNotEqual(part, 1)

        @pytest.mark.isolated
        class TestIsolated(TestPlain):
            pass

        def test_plain(subtests):  # On pytest 8 both lack the fixture.
            with subtests.test():
                assert False

        @pytest.mark.isolated
        def test_isolated(subtests):
            test_plain(subtests)
        """
    )
    run = project.run("--start-method=fork")
    assert ("\nFAILED test_it.py::test_isolated" in run.output) == (pytest.version_tuple >= (9,))
    assert "failed" in run.outcomes["TestPlain::test_parts"]
    assert run.outcomes["TestIsolated::test_parts"] == run.outcomes["TestPlain::test_parts"]


def test_a_file_that_collects_differently_in_the_child_is_an_error(project):
    project.write(
        test_it="""
        import os, pytest
        if os.environ.setdefault("FIRST", str(os.getpid())) != str(os.getpid()):
            raise ImportError("only once")

        @pytest.mark.isolated
        def test_it():
            pass
        """
    )
    run = project.run("--start-method=spawn")
    assert run.outcomes == {"test_it": "setup error"}
    assert "ImportError: only once" in run.text["test_it"]


@pytest.mark.parametrize("path", ["check_it.py", "odd [1]/test_it.py"])
def test_a_file_with_an_unusual_name_is_found_and_rewritten(project, path):
    file = project.path / path
    file.parent.mkdir(exist_ok=True)
    file.write_text("import pytest\n@pytest.mark.isolated\ndef test_it(): assert 1 + 1 == 3")
    run = project.run("--start-method=spawn", *([] if "[" in path else [path]))
    assert "assert (1 + 1) == 3" in run.text["test_it"]


def test_markers_from_a_conftest_count_and_those_of_unselected_tests_do_not(project):
    project.write(
        conftest="""
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_collection_modifyitems(items):
            yield
            items[0].add_marker(pytest.mark.isolated)
            items[0].add_marker(pytest.mark.xfail)
        """,
        test_it="""
        import os, pytest

        def test_chosen():
            assert os.getppid() == int(os.environ["OUTERMOST"])

        @pytest.mark.accelerator("tpu")
        def test_other(): pass
        """,
    )
    run = project.run("--start-method=spawn", "test_it.py::test_chosen", OUTERMOST=str(os.getpid()))
    assert run.outcomes == {"test_chosen": "xfailed"}


def test_a_preload_that_fails_is_an_error_that_names_it(project):
    project.write(test_it="import pytest\n@pytest.mark.isolated\ndef test_it(): pass")
    run = project.run("--start-method=forkserver", "-o", "forkserver_preload=json absent_module")
    assert run.outcomes == {"test_it": "setup error"}
    assert "forkserver_preload: cannot import 'absent_module'" in run.text["test_it"]


def test_a_killed_forkserver_fails_one_test_and_is_replaced(project):
    project.write(
        test_it="""
        import os, signal, time, pytest
        pytestmark = pytest.mark.isolated

        def test_kills_it():
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)

        def test_next():
            pass
        """
    )
    outcomes = project.run("--start-method=forkserver").outcomes
    assert outcomes == {"test_kills_it": "failed", "test_next": "passed"}
