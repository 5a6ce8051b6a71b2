"""pytest-rerunfailures across processes.

The plugin runs in the test's process, and reruns failures there as it does for any test. After a
crash or a time-out nothing is left of it, so the parent applies its rules and starts another.
"""

import re
import time
from typing import Any

import pytest

# The attempts that this test has used, and the reruns that the whole run has.
Used = tuple[int, int]


def _plugin(config: pytest.Config) -> Any:
    return config.pluginmanager.getplugin("rerunfailures")


def used(item: pytest.Item, attempts: int) -> Used:
    # The plugin may ask xdist's controller, which is worth it only under a limit.
    config: Any = item.config
    is_limited = _plugin(config) and config.getoption("max_suite_reruns", None) is not None
    return attempts, config.failures_db.get_suite_reruns() if is_limited else 0


def resume(config: Any, so_far: Used) -> None:
    """In the child: count on from the parent's numbers, and leave its connection alone."""
    if plugin := _plugin(config):
        config.failures_db = counts = plugin.StatusDB()
        counts.get_test_failures = lambda _: so_far[0]
        counts._suite_rerun_count = so_far[1]


def count(item: pytest.Item) -> None:
    """In the parent: an attempt has failed, and another follows."""
    config: Any = item.config
    if plugin := _plugin(config):
        if config.getoption("max_suite_reruns", None) is not None:
            config.failures_db.increment_suite_reruns()
        if forget := getattr(plugin, "_remove_failed_subtest_reports_from_stats", None):
            forget(config, item.session, item.nodeid)
            plugin._remove_failed_subtests_from_report(item, item)


def is_due(item: pytest.Item, attempts: int, cause: str) -> bool:
    """Whether to try again after the process has died. To the rules, that is a `pytest.fail`."""
    plugin = _plugin(item.config)
    if not plugin or not 0 < attempts <= (plugin.get_reruns_count(item) or 0):
        return False
    option = item.config.getoption
    excluded = (item.config.rootpath / path for path in option("rerun_exclude_path", None) or ())
    limit = option("max_suite_reruns", None)
    if any(map(item.path.is_relative_to, excluded)) or (
        limit is not None and used(item, attempts)[1] >= limit
    ):
        return False
    error = pytest.fail.Exception(cause)
    only, never = _rule(item, "only_rerun"), _rule(item, "rerun_except")
    if (only and not _matches(only, error)) or _matches(never, error):
        return False
    if hasattr(plugin, "_get_reruns_condition_failures"):  # A condition may look at the error.
        failure = pytest.CallInfo.from_call(lambda: pytest.fail(cause), "call").excinfo
        return bool(plugin.get_reruns_condition(item, [("call", attempts, failure)]))
    return bool(plugin.get_reruns_condition(item))


def wait(item: pytest.Item, attempts: int) -> None:
    plugin = _plugin(item.config)
    factor = getattr(plugin, "get_reruns_delay_backoff_factor", lambda _: 1)(item)
    time.sleep(plugin.get_reruns_delay(item) * factor ** (attempts - 1))


def _rule(item: pytest.Item, name: str) -> list[Any]:
    rule = _plugin(item.config)._get_rerun_filter_regex(item, name) or []
    return [rule] if isinstance(rule, str | type) else list(rule)


def _matches(rule: list[Any], error: BaseException) -> bool:
    return any(
        isinstance(error, part) if isinstance(part, type) else re.search(part, f"Failed: {error}")
        for part in rule
    )
