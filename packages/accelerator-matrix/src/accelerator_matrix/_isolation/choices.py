"""What plugins chose while the parent started, such as a seed, and must not choose again."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pytest

from accelerator_matrix._isolation.channel import is_plain

# What only the parent may do: distribute tests, write reports and caches, stop early.
PARENT_ONLY: dict[str, object] = {
    "numprocesses": 0,
    "distload": False,
    "looponfail": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "pastebin": None,
    "log_file_mode": "a",
    "debug": None,
    "cacheclear": False,
    "cov_source": [],
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
}
# xdist derives these from the options above.
_DISTRIBUTION = ("dist", "tx")


class Choices(NamedTuple):
    options: dict[str, Any]
    seeds: dict[str, Any]
    """Attributes of the config object."""

    @classmethod
    def of(cls, config: pytest.Config) -> "Choices":
        options = {
            name: value
            for name, value in vars(config.option).items()
            if name not in PARENT_ONLY and name not in _DISTRIBUTION and is_plain(value)
        }
        seeds = {k: v for k, v in vars(config).items() if "seed" in k.lower() and is_plain(v)}
        return cls(copy.deepcopy(options), seeds)

    def suggest(self, config: pytest.Config) -> None:
        """Before plugins are configured, answer what the command line left open.

        The other options wait: a plugin that converts one could not convert it a second time.
        """
        parsed = vars(config.option)
        for name in self.options.keys() & parsed.keys():
            if parsed[name] is None or "seed" in name.lower():
                parsed[name] = self.options[name]
        parsed.update(PARENT_ONLY)

    @contextmanager
    def imposed(self, config: pytest.Config) -> Iterator[None]:
        """Undone at the end, so that a plugin cleans up its own folder and not the parent's."""
        with pytest.MonkeyPatch.context() as patch:
            for owner, values in ((config.option, self.options), (config, self.seeds)):
                for name, value in values.items():
                    patch.setitem(vars(owner), name, value)
            yield
