"""Places in which to run a snippet. A snippet assigns to `result`, and its runner returns that."""

import ast
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ProcessPoolExecutor

import pytest

PRELUDE = """\
import os, sys
from importlib.metadata import distribution, entry_points, version
def names(group): return sorted(entry.name for entry in entry_points(group=group))
def load(group, name): return entry_points(group=group)[name].load()
result = None
"""
# Made of builtins, so that a worker needs no import from the tests.
EXECUTE = "exec(source, scope) or scope['result']"


def _arguments(snippet):
    return EXECUTE, {"source": PRELUDE + textwrap.dedent(snippet), "scope": {}}


class Worker:
    """A pool of one process, which is running by the time the constructor returns."""

    def __init__(self, method):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context(method))
        self.pid = self("result = os.getpid()")

    def __call__(self, snippet):
        return self._pool.submit(eval, *_arguments(snippet)).result()

    def close(self):
        self._pool.shutdown()


@pytest.fixture
def here():
    return lambda snippet: eval(*_arguments(snippet))


@pytest.fixture
def python(tmp_path):
    """Runs a snippet in a new interpreter that has another working directory."""

    def run(snippet, *flags, env=None):
        source = f"{PRELUDE}{textwrap.dedent(snippet)}\nprint(ascii(result))"
        done = subprocess.run(
            [sys.executable, *flags, "-c", source],
            env=env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "Error in sitecustomize" not in done.stderr
        return ast.literal_eval(done.stdout.splitlines()[-1])

    return run


@pytest.fixture
def untouched_env():
    """The environment of a process that has never heard of fakes, with its own, empty TMPDIR."""
    env = dict(os.environ)
    for name in ("PYTHONPATH", "PATH"):
        entries = env.pop(name, "").split(os.pathsep)
        kept = [e for e in entries if e and not re.search(r"entrypoint-fakes-[0-9a-f]{12}", e)]
        if kept:
            env[name] = os.pathsep.join(kept)
    # Not in tmp_path, which is too long for a forkserver's socket.
    with tempfile.TemporaryDirectory() as folder:
        yield env | {"TMPDIR": folder}


@pytest.fixture(params=multiprocessing.get_all_start_methods())
def start_method(request):
    return request.param


@pytest.fixture
def new_worker():
    workers = []

    def start(method):
        workers.append(Worker(method))
        return workers[-1]

    yield start
    for worker in reversed(workers):
        worker.close()


@pytest.fixture(scope="module")
def running_worker():
    """Started before the test that uses it, and still running after it."""
    worker = Worker("spawn")
    yield worker
    worker.close()


@pytest.fixture
def run_pytest(pytester, untouched_env):
    """Runs pytest on `pytester`'s files, in a new process with only the plugins named."""

    def run(*arguments, plugins=("entrypoint_fakes",)):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "pytest", *(f"-p{name}" for name in plugins), *arguments],
            env={**untouched_env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
            cwd=pytester.path,
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        return pytest.RunResult(done.returncode, done.stdout.splitlines(), [], 0)

    return run
