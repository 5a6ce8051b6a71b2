"""The pytest entry point. Everything else loads once an option, marker or fixture asks for it."""

from __future__ import annotations

import marshal
import random
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from accelerator_matrix import DeviceLease, Lane

_MARKERS = {
    "accelerator": "(*names): run only in lanes of these accelerators",
    "start_method": "(*names): run only in lanes with these start methods",
    "isolated": "(timeout=None): run the test and its fixtures in a new process",
    "device_memory": "(gib, devices=1): isolate the test and hold it until that memory is free",
}
_LANE_OPTIONS = (
    "accelerator",
    "start_method",
    "emulate",
    "device_memory_gib",
    "strict_start_method",
)
_RANDOM_STATES = pytest.StashKey[dict[Path, bytes]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("accelerator-matrix").addoption
    add("--accelerator", metavar="NAME", help="cpu, cuda, rocm or xpu (default: detected)")
    add("--start-method", metavar="NAME", help="fork, spawn or forkserver")
    add("--emulate", action="store_true", help="apply --accelerator's policy to this hardware")
    add("--device-memory-gib", metavar="GIB", help="lease at most this much of each device")
    add("--strict-start-method", action="store_true", help="fail tests that override the method")
    add("--strict-device-memory", action="store_true", help="fail, not skip, what can never fit")
    ini = parser.addini
    ini("forkserver_preload", "modules to import once for all isolated tests", type="args")
    ini("device_wait_timeout", "seconds to wait for memory that other programs use", default="600")
    ini("device_memory_per_worker", "GiB that `-n auto` allows for each worker", default="2")


def pytest_configure(config: pytest.Config) -> None:
    for name, description in _MARKERS.items():
        config.addinivalue_line("markers", name + description)
    if any(config.getoption(name) not in (None, False) for name in _LANE_OPTIONS):
        from accelerator_matrix._lane_plugin import LanePlugin

        config.pluginmanager.register(LanePlugin(config))


def pytest_collectstart(collector: pytest.Collector) -> None:
    # A new process that collects the file from this state draws the same parameters.
    if isinstance(collector, pytest.File):
        states = collector.config.stash.setdefault(_RANDOM_STATES, {})
        states.setdefault(collector.path, marshal.dumps(random.getstate()))


# By now other plugins have added their markers, and xdist has not yet been told the tests.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    concerned = [
        item
        for item in session.items
        if "device_lease" in getattr(item, "fixturenames", ())
        or any(mark.name in _MARKERS for mark in item.iter_markers())
    ]
    if concerned:
        from accelerator_matrix._markers import ISOLATION, apply_markers

        try:
            apply_markers(config, concerned)
        except pytest.UsageError as error:
            getattr(config, "workeroutput", {})["accelerator_matrix_usage_error"] = str(error)
            raise
        if isolated := [item for item in concerned if ISOLATION in item.stash]:
            from accelerator_matrix._isolation.plugin import install

            install(config, isolated, config.stash.get(_RANDOM_STATES, {}))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: object) -> None:
    # Older releases of xdist lose a worker's usage error.
    if error := getattr(node, "workeroutput", {}).get("accelerator_matrix_usage_error"):
        raise pytest.UsageError(error)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    groups = terminalreporter.stats.values()
    if reports := [r for group in groups for r in group if hasattr(r, "accelerator_matrix")]:
        from accelerator_matrix._findings import write_summary

        write_summary(terminalreporter, reports)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    from accelerator_matrix._settings import Settings

    return Settings.of(config).affordable_workers((yield))


@pytest.fixture(scope="session")
def lane(pytestconfig: pytest.Config) -> Lane:
    """This run's `accelerator`, `start_method`, `emulated` and `name`."""
    from accelerator_matrix._settings import Settings

    return Settings.of(pytestconfig).lane


@pytest.fixture(scope="session")
def device_lease(pytestconfig: pytest.Config) -> DeviceLease:
    """The memory and port held for a `device_memory` test, with vLLM arguments to match."""
    # The scope lets fixtures of any scope use it. Such a test has a process to itself.
    from accelerator_matrix._isolation.child import LEASE

    if LEASE not in pytestconfig.stash:
        pytest.fail("device_lease needs @pytest.mark.device_memory(gib=N)", pytrace=False)
    return pytestconfig.stash[LEASE]
