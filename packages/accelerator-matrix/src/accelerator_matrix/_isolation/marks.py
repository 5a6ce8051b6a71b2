"""Give a test the markers that it has in the parent.

A hook may mark tests by their id or position, or by the other files of the run, and a new process
sees none of those as its parent did.
"""

from collections.abc import Iterable
from typing import Any

import pytest

from accelerator_matrix._isolation.channel import is_plain

# A name, with its arguments if they can be sent.
Described = tuple[str, tuple[tuple[Any, ...], dict[str, Any]] | None]


def nodes_of(item: pytest.Item) -> list[pytest.Item | pytest.Collector]:
    """The nodes from the test's file down to the test."""
    chain: list[Any] = item.listchain()
    file = max((i for i, node in enumerate(chain) if isinstance(node, pytest.File)), default=0)
    return chain[file:]


def describe(markers: Iterable[pytest.Mark]) -> list[Described]:
    described: list[Described] = []
    for mark in markers:
        arguments = mark.args, dict(mark.kwargs)
        can_send = mark.name != "parametrize" and is_plain(arguments)
        described.append((mark.name, arguments if can_send else None))
    return described


def adopt(item: pytest.Item, wanted: list[list[Described]]) -> None:
    for node, markers in zip(nodes_of(item), wanted, strict=True):
        own = list(zip(describe(node.own_markers), node.own_markers, strict=True))
        adopted = []
        for name, arguments in markers:
            same = next((i for i, pair in enumerate(own) if pair[0] == (name, arguments)), None)
            if same is not None:
                adopted.append(own.pop(same)[1])
            elif arguments:
                args, kwargs = arguments
                adopted.append(getattr(pytest.mark, name).with_args(*args, **kwargs).mark)
                node.keywords[name] = adopted[-1]
            else:
                raise pytest.UsageError(
                    f"The test was not run: in its new process it lacks its marker {name!r}, whose "
                    "arguments cannot be sent. Put the marker in the test's file, or use "
                    "--start-method fork."
                )
        node.own_markers[:] = adopted
