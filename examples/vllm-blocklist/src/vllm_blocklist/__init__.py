"""Keep named lists of tokens out of a request's output.

Another package offers a list as an entry point in the group `vllm_blocklist.lists`: a function
that returns token ids. A request names it with `SamplingParams(extra_args={"blocklist": NAME})`.
"""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

GROUP = "vllm_blocklist.lists"


def blocked_tokens(name: str) -> list[int]:
    lists = entry_points(group=GROUP)
    if name not in lists.names:
        raise ValueError(f"no blocklist {name!r}; installed: {sorted(lists.names)}")
    return list(lists[name].load()())


def requested_tokens(extra_args: Mapping[str, Any] | None) -> list[int]:
    name = (extra_args or {}).get("blocklist")
    return [] if name is None else blocked_tokens(name)
