"""Take over the run of each isolated test: lease, start, watch, clean up, report."""

import faulthandler
import random
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from accelerator_matrix import _findings, _process_tree, _pytest_internals
from accelerator_matrix._isolation import coverage, reruns
from accelerator_matrix._isolation.case import Collected
from accelerator_matrix._isolation.choices import Choices
from accelerator_matrix._isolation.fingerprint import Fingerprint
from accelerator_matrix._isolation.launchers import Launcher, LaunchError
from accelerator_matrix._isolation.order import Order
from accelerator_matrix._isolation.relay import Relay
from accelerator_matrix._isolation.supervisor import Supervisor
from accelerator_matrix._leases.policy import LeaseError, NeverFits
from accelerator_matrix._markers import IS_CHILD, ISOLATION
from accelerator_matrix._settings import Settings

if TYPE_CHECKING:
    from accelerator_matrix._leases.broker import Broker, Holding

_NAME = "accelerator_matrix_isolation"
_COLLECTED = pytest.StashKey[Collected]()


def install(
    config: pytest.Config, items: list[pytest.Item], random_states: dict[Path, bytes]
) -> None:
    if not config.pluginmanager.has_plugin(_NAME):
        config.pluginmanager.register(IsolationPlugin(config, random_states), _NAME)
    if Settings.of(config).lane.start_method != "fork" and not config.getoption("collectonly"):
        known: dict[int, Fingerprint] = {}
        for item in items:
            item.stash[_COLLECTED] = Collected(item, known)
            item.stash[_COLLECTED].freeze()


class IsolationPlugin:
    def __init__(self, config: pytest.Config, random_states: dict[Path, bytes]) -> None:
        self._config, self._settings = config, Settings.of(config)
        self._random_states, self._choices = random_states, Choices.of(config)
        self._resources = ExitStack()
        config.add_cleanup(self._resources.close)
        self._has_faulthandler = config.pluginmanager.has_plugin("faulthandler")

    # Innermost, so that no process of ours is left when pytest-cov combines its files.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with self._resources:
            return (yield)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        # Waiting for a lease and starting a process are not the test's time: the child asks anew.
        return True if ISOLATION in item.stash else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        is_ours = ISOLATION in item.stash and IS_CHILD not in self._config.stash
        if not is_ours or _pytest_internals.never_runs(item):
            return None
        if self._has_faulthandler:
            # faulthandler_timeout's thread does not survive a fork, and a child would wait for it.
            faulthandler.cancel_dump_traceback_later()
        relay = Relay(item)
        self._report_one_process(item, nextitem, relay)
        while relay.wants_rerun:
            reruns.wait(item, relay.attempts)
            relay = Relay(item, relay.attempts)
            self._report_one_process(item, nextitem, relay)
        return True

    def _report_one_process(
        self, item: pytest.Item, nextitem: pytest.Item | None, relay: Relay
    ) -> None:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        # A fixture may own a port, a lock or a device, so the child's must be the only instance.
        shared = _pytest_internals.tear_down_shared_fixtures(item)
        try:
            self._run(item, relay)
        except NeverFits as error:
            (relay.refuse if self._settings.strict_device_memory else relay.skip)(str(error))
        except LeaseError as error:
            relay.refuse(str(error))
        except LaunchError as error:
            relay.abort(str(error), {})

        # Earlier tests in this process may have left fixtures for this one to tear down.
        stopping = item.session.shouldfail or item.session.shouldstop
        own = _pytest_internals.tear_down(item, None if stopping else nextitem)
        for report in (shared, own):
            if report and report.failed:
                relay.fail_in_parent(report.longrepr)
        if latest := own or shared:  # It has the sections of both.
            relay.teardown.sections += latest.sections
        relay.finish()
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _run(self, item: pytest.Item, relay: Relay) -> None:
        wanted, launcher = item.stash[ISOLATION], self._launcher
        order = Order(
            mark=launcher.new_mark(),
            timeout=wanted.timeout,
            env={},
            lease=None,
            coverage=coverage.settings(),
            group=0,
            junit=_pytest_internals.junit_settings(self._config),
            random_state=random.getstate(),
            reruns=reruns.used(item, relay.attempts),
        )
        collected = item.stash.get(_COLLECTED, None)
        case = collected.case(self._random_states.get(item.path)) if collected else None
        holding: Holding | None = None
        with ExitStack() as cleanup:
            if wanted.memory:
                lease = self._broker.hold(item.nodeid, wanted.memory, order.mark)
                holding = cleanup.enter_context(lease)
                order = order._replace(env=holding.env, lease=asdict(holding.lease))
            process = launcher.start(item, case, order, cleanup)
            supervisor = Supervisor(process, relay, launcher.files)
            try:
                supervisor.watch(holding.sample if holding else None)
            finally:
                alone = _process_tree.is_newest(process.pid)
                leaks = [] if alone else _process_tree.end([order.mark])

        report = relay.teardown
        if leaks:
            _findings.attach(report, _findings.leak(item.nodeid, leaks))
            report.user_properties.append(("leaked_processes", "; ".join(leaks)))
        if holding and wanted.memory:
            peak = max(filter(None, (holding.peak_bytes, supervisor.own_peak)), default=None)
            use = _findings.memory_use(item.nodeid, wanted.memory.size, peak, holding.waited)
            _findings.attach(report, use)
            report.user_properties.append(("device_memory_declared_bytes", wanted.memory.size))
            if peak:
                report.user_properties.append(("device_memory_peak_bytes", peak))

    @cached_property
    def _launcher(self) -> Launcher:
        return self._resources.enter_context(closing(Launcher(self._config, self._choices)))

    @cached_property
    def _broker(self) -> "Broker":
        from accelerator_matrix._leases.broker import Broker

        settings = self._settings
        return Broker(settings.hardware, settings.cap_bytes, settings.wait_timeout)
