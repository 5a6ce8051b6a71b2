"""A pytest plugin that keeps one shard of the selected tests. A lane loads it with `-p`."""

from typing import Any

import pytest

from accelerator_matrix._matrix import LaneError
from accelerator_matrix._matrix.options import Shard, parse_shard


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--lane-shard", metavar="K/N", help="run the Kth of N parts of the tests")


def pytest_configure(config: pytest.Config) -> None:
    if text := config.getoption("lane_shard"):
        try:
            config.pluginmanager.register(Sharding(parse_shard(text)))
        except LaneError as error:
            raise pytest.UsageError(str(error)) from None


class Sharding:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._other_shards_have_tests = False

    # A wrapper, so that -k, -m and every other plugin have already made their selection.
    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Any:
        result = yield
        # Dealt like cards, engine tests first. Every machine must arrive at the same order.
        deck = sorted(items, key=lambda i: (not i.get_closest_marker("device_memory"), i.nodeid))
        hand = set(deck[self._shard.number - 1 :: self._shard.total])
        config.hook.pytest_deselected(items=[item for item in items if item not in hand])
        items[:] = [item for item in items if item in hand]
        self._other_shards_have_tests = bool(deck)
        getattr(config, "workeroutput", {})["other_shards_have_tests"] = bool(deck)
        return result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if getattr(node, "workeroutput", {}).get("other_shards_have_tests"):
            self._other_shards_have_tests = True

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._other_shards_have_tests:
            session.exitstatus = pytest.ExitCode.OK
