"""Explain from its receipts why a fake was not loaded."""

from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

from ._records import EntryPointRecord

_PROCESSES_SHOWN = 8
_PROGRESS = {
    "started": "started, but read no entry points",
    "scanned": "read entry points, but did not select this one",
    "listed": "listed it",
    "failed": "failed to import it",
    "loaded": "loaded it",
}
_PASS_ENVIRON = (
    "A child needs this process's PYTHONPATH: pass env={..., **fakes.environ},"
    " and start Python without -I, -E or -S."
)


class Receipt(NamedTuple):
    event: str
    pid: int
    process: str
    in_child: bool
    vllm_plugins: str | None
    traceback: str


def diagnose(
    fake: EntryPointRecord,
    receipts: Sequence[Receipt],
    *,
    in_child: bool,
    hidden: bool,
    pythonpath_dropped: bool,
) -> str:
    # The furthest that each process got, the most telling first.
    furthest = {receipt.pid: receipt for receipt in sorted(receipts, key=_progress)}
    processes = sorted(furthest.values(), key=_progress, reverse=True)
    best = next((r for r in processes if r.in_child or not in_child), None)

    if best and best.event == "failed":
        finding = "failed on import"
    elif any(receipt.event == "loaded" for receipt in processes):
        finding = "was loaded in the parent only"
    elif best and best.event == "listed":
        finding = "was listed but not loaded"
    else:
        finding = "was never listed" + (" in a child process" if in_child else "")

    lines = [f"The fake entry point {fake.group}:{fake.name} = {fake.target.value} {finding}."]
    for receipt in processes[:_PROCESSES_SHOWN]:
        who = "child" if receipt.in_child else "parent"
        lines.append(f"  {who} {receipt.pid} ({receipt.process}) {_PROGRESS[receipt.event]}")
    if len(processes) > _PROCESSES_SHOWN:
        lines.append(f"  and {len(processes) - _PROCESSES_SHOWN} more processes")
    if best and best.event == "failed":
        lines.append(indent(best.traceback.rstrip(), "    "))
    else:
        cause = _likely_cause(fake, best, in_child, hidden, pythonpath_dropped)
        lines.append(f"Likely cause: {cause}")
    return "\n".join(lines)


def _progress(receipt: Receipt) -> int:
    return list(_PROGRESS).index(receipt.event)


def _likely_cause(
    fake: EntryPointRecord,
    best: Receipt | None,
    in_child: bool,
    hidden: bool,
    pythonpath_dropped: bool,
) -> str:
    if best and best.event == "listed":
        allowed = best.vllm_plugins
        # vLLM applies its allow-list to the groups that end in "_plugins".
        filtered = fake.group.startswith("vllm.") and fake.group.endswith("_plugins")
        if filtered and allowed is not None and fake.name not in allowed.split(","):
            return (
                f"VLLM_PLUGINS={allowed!r} in process {best.pid} leaves it out."
                f" Add {fake.name!r} to that variable, or unset it."
            )
        return "the consumer passed it over. Check its allow-list and the name that it expects."
    if hidden:
        return "a later hide() covers it. Call hide() first and add() afterwards."
    if pythonpath_dropped:
        return f"PYTHONPATH was replaced after the fake was added. {_PASS_ENVIRON}"
    if best:
        return (
            f"nothing asked for the group {fake.group!r}. Check its spelling, and that the consumer"
            " uses plugins in this configuration. If it caches what it finds, use add_reset()."
        )
    if in_child:
        return (
            "no child process reported. Either none was started, or it found its plugins before the"
            f" fake was added, or its PYTHONPATH was dropped. {_PASS_ENVIRON}"
        )
    return (
        "no process has read entry points since the fake was added. If the consumer caches what"
        f" it finds, use add_reset(). {_PASS_ENVIRON}"
    )
