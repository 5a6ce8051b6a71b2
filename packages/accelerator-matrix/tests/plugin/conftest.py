"""Real pytest runs in subprocesses, with a ledger of their own and only the plugins they name."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

RECORDER = """
import json, os

def pytest_configure(config):
    global is_worker
    is_worker = hasattr(config, "workerinput")

def pytest_runtest_logreport(report):
    if not is_worker:
        outcome = report.outcome
        if hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
        elif report.failed and report.when in ("setup", "teardown"):
            outcome = f"{report.when} error"
        text = "\\n".join([str(report.longrepr or ""), *(text for _, text in report.sections)])
        row = [report.nodeid.partition("::")[2], report.when, outcome, text, report.user_properties]
        with open(os.environ["REPORTS"], "a") as file:
            print(json.dumps(row), file=file)
"""

# For the generated tests: they meet through files, never by sleeping for long enough.
HELPERS = """
import os, subprocess, time
from pathlib import Path

def wait_for(name):
    deadline = time.monotonic() + 120
    while not Path(name).exists():
        assert time.monotonic() < deadline, f"{name} never appeared"
        time.sleep(0.01)

def note(name, *values):
    Path(f"{name}.new").write_text(" ".join(map(str, values)))
    os.replace(f"{name}.new", name)

def escapee(script="exec sleep 600"):
    "A grandchild with no parent, no environment and a session of its own."
    command = ["/bin/sh", "-c", f"({script}) >/dev/null 2>&1 & echo $!"]
    return int(subprocess.check_output(command, env={}, start_new_session=True))
"""

PATIENCE_SECONDS = 600


class Run:
    """A pytest process. `wait` fills in what it reported."""

    def __init__(self, folder, number, args, env):
        self._reports, self._log = folder / f"reports{number}", folder / f"output{number}"
        self._reports.touch()
        plugins = ["-p", "accelerator_matrix", "-p", "recorder", "-p", "no:cacheprovider"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *plugins, *args],
                cwd=folder,
                env=env | {"REPORTS": str(self._reports)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # A shell starts its background jobs, and so perhaps this run, with SIGINT ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait(self):
        self.status = self.process.wait(PATIENCE_SECONDS)
        print(self.output[-20_000:])
        self.phases, self.text = defaultdict(list), defaultdict(str)
        self.properties, outcomes = {}, defaultdict(list)
        for name, when, outcome, text, properties in map(json.loads, self._lines()):
            self.phases[name].append(when)
            self.text[name] += text
            self.properties[name] = dict(properties)
            if when == "call" or outcome != "passed":
                outcomes[name].append(outcome)
        self.outcomes = {name: ", ".join(found) for name, found in outcomes.items()}
        return self

    def _lines(self):
        return self._reports.read_text().splitlines()


class Project:
    def __init__(self, pytester):
        self.path = pytester.path
        self.write, self.ini = pytester.makepyfile, pytester.makeini
        self.ledger = self.path / "ledger"
        outer = ("PYTEST_", "VLLM_", "DETERMINISM_", "COV", "PYTHONDONTWRITEBYTECODE")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(outer)} | {
            "ACCELERATOR_MATRIX_LEDGER": str(self.ledger),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_DEBUG_TEMPROOT": str(self.path),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.path), os.getenv("PYTHONPATH")])),
            "COLUMNS": "200",
        }
        self.runs = []
        self.write(recorder=RECORDER, helpers=HELPERS)
        self.ini("[pytest]")

    def start(self, *args, **env):
        # The tests must behave alike on a machine with a GPU.
        has_lane = any(arg.startswith("--accelerator") for arg in args)
        args = args if has_lane or env.pop("detect", None) else ("--accelerator=cpu", *args)
        self.runs.append(Run(self.path, len(self.runs), args, self.env | env))
        return self.runs[-1]

    def run(self, *args, **env):
        return self.start(*args, **env).wait()

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            if all(run.process.poll() is not None for run in self.runs):
                deadline = min(deadline, time.monotonic() + 30)
            assert time.monotonic() < deadline, [run.output for run in self.runs]
            time.sleep(0.01)
        return result

    def pids(self, name):
        """The numbers that a generated test has noted under this name, once it has."""
        self.wait_until(Path(self.path, name).exists)
        return [int(word) for word in Path(self.path, name).read_text().split()]

    def claims(self):
        file = self.ledger / "ledger.json"
        return json.loads(file.read_text())["claims"] if file.exists() else []

    @staticmethod
    def alive(pids):
        def is_alive(pid):
            try:
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        return list(filter(is_alive, pids))

    @staticmethod
    def watchdogs(pid):
        children = psutil.Process(pid).children()
        return [child for child in children if "_isolation.watchdog" in " ".join(child.cmdline())]


@pytest.fixture
def project(pytester):
    project = Project(pytester)
    yield project
    for run in project.runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def method(request):
    return f"--start-method={request.param}"
