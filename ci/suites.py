"""Run real projects' tests plain and isolated, and compare the outcomes. `nox -s suites` runs this.

This file is also the pytest plugin that picks the tests, isolates them and records the outcomes.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import pytest

# Each release, with what its tests import.
SUITES = {
    "attrs==26.1.0": ["cloudpickle", "hypothesis", "pympler"],
    "cachetools==8.0.5": [],
    "click==8.5.1": [],
    "marshmallow==4.4.0": ["simplejson", "tzdata"],
    "pytest-mock==3.17.0": ["pytest-asyncio"],
}
# A new interpreter is slow, so it gets one in so many of the test functions.
ONE_IN = {"fork": 1, "forkserver": 8, "spawn": 80}
# The same order and seed on both sides. The hash seed is left to differ between processes.
OPTIONS = ["-q", "-p", "suites", "-p", "no:cacheprovider", "--randomly-seed=1"]


def function_of(nodeid: str) -> str:
    return nodeid.partition("[")[0]


def is_sampled(function: str, one_in: int) -> bool:
    return zlib.crc32(function.encode()) % one_in == 0


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes")
    parser.addoption("--one-in", type=int, default=1)


def pytest_configure(config: pytest.Config) -> None:
    file, isolating = Path(config.getoption("outcomes")), bool(config.getoption("start_method"))
    config.pluginmanager.register(Recorder(file, isolating))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    one_in = config.getoption("one_in")
    items[:] = [item for item in items if is_sampled(function_of(item.nodeid), one_in)]
    for item in items if config.getoption("start_method") else ():
        item.add_marker(pytest.mark.isolated(timeout=300))


def pytest_runtest_call(item: pytest.Item) -> None:
    item.user_properties.append(("pid", os.getpid()))


class Recorder:
    def __init__(self, file: Path, isolating: bool) -> None:
        self._file, self._isolating = file, isolating

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Without isolation, the two sides would agree for nothing.
        if self._isolating and ("pid", os.getpid()) in report.user_properties:
            pytest.exit(f"{report.nodeid} was not isolated", pytest.ExitCode.INTERNAL_ERROR)
        if report.when == "call" or not report.passed:
            outcome = f"{report.when} {'x' if hasattr(report, 'wasxfail') else ''}{report.outcome}"
            text = report.longreprtext[-600:] if report.failed else ""
            with self._file.open("a") as file:
                print(json.dumps([report.nodeid, outcome, text]), file=file)


def fetch(release: str, folder: Path) -> Path:
    """Unpack the sdist, and install it beside the session's packages."""
    name = release.partition("==")[0]
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    download = ["download", "--no-deps", f"--no-binary={name}", f"--dest={folder}", release]
    subprocess.run([*pip, *download], check=True)
    [archive] = folder.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    install = ["install", f"--target={folder / 'site'}", release, *SUITES[release]]
    subprocess.run([*pip, *install], check=True)
    return folder / archive.name.removesuffix(".tar.gz")


def run(project: Path, *options: str) -> tuple[dict[str, Counter[str]], dict[str, str]]:
    """Outcomes are counted by function, since the ids of its cases may follow a set's order."""
    file = project.parent / "outcomes"
    file.write_text("")
    path = os.pathsep.join([str(project.parent / "site"), str(Path(__file__).parent.resolve())])
    env = os.environ | {"PYTHONPATH": path}
    for name in ("PYTHONHASHSEED", "PYTHONDONTWRITEBYTECODE"):
        env.pop(name, None)
    command = [sys.executable, "-m", "pytest", *OPTIONS, f"--outcomes={file}", *options, "tests"]
    done = subprocess.run(
        command, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode not in (0, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        sys.exit(f"pytest {' '.join(options)} broke in {project.name}:\n{done.stdout}{done.stderr}")
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    failures = {}
    for nodeid, outcome, text in map(json.loads, file.read_text().splitlines()):
        outcomes[function_of(nodeid)][outcome] += 1
        if text:
            failures[function_of(nodeid)] = text
    return outcomes, failures


def compare(project: Path, methods: list[str], everything: bool) -> int:
    """Print the functions whose outcomes differ, and return how many there are."""
    plain, _ = run(project)
    if not plain:
        sys.exit(f"{project.name} ran no test")
    total = 0
    for method in methods:
        one_in = 1 if everything else ONE_IN[method]
        isolated, failures = run(project, f"--start-method={method}", f"--one-in={one_in}")
        functions = sorted(f for f in {*plain, *isolated} if is_sampled(f, one_in))
        differing = [f for f in functions if plain[f] != isolated[f]]
        cases = sum(plain[function].total() for function in functions)
        passed = sum(plain[function]["call passed"] for function in functions)
        counts = f"{cases} cases, {passed} pass plain, {len(differing)} functions differ"
        print(f"{project.name}, {method}: {counts}")
        for function in differing:
            print(f"  {function}: {dict(plain[function])} became {dict(isolated[function])}")
            print(f"    {failures.get(function, '')}")
        total += len(differing)
        sys.stdout.flush()
    return total


def main() -> int:
    releases = {release.partition("==")[0]: release for release in SUITES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("projects", nargs="*", help=f"some of {', '.join(releases)}")
    parser.add_argument("--start-method", action="append", choices=list(ONE_IN))
    parser.add_argument("--all", action="store_true", help="every test, not a sample")
    args = parser.parse_args()
    if unknown := set(args.projects) - set(releases):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(releases)}")
    differing = 0
    for name in args.projects or releases:
        with tempfile.TemporaryDirectory() as folder:
            project = fetch(releases[name], Path(folder))
            differing += compare(project, args.start_method or list(ONE_IN), args.all)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
