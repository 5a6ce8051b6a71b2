"""The `ops` command."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from .._machine import builtin_platform, emulated_device
from .._measure.ops import DTYPES, HEAD_SIZE, OPS, Finding, measure_ops
from .._result_file import FORMAT_VERSION
from .arguments import UsageError, at_least, output_file, require
from .checkpoint import Checkpoint
from .terminal import figure, print_table, progress


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="a torch device such as cpu or cuda:1 (default: the accelerator, if any)")
    add("--op", nargs="+", choices=OPS, default=list(OPS), metavar="OP", help=", ".join(OPS))
    add("--dtype", nargs="+", choices=DTYPES, default=DTYPES, help="default: all")
    add(
        "--width",
        nargs="+",
        type=at_least(HEAD_SIZE, int),
        default=[576, 2048, 4096],  # on an H100, products in 16 bits vary only at the last
        help="the length of a row; for attention, of the context (default: 576 2048 4096)",
    )
    add(
        "--batch",
        nargs="+",
        type=at_least(2, int),
        default=[2, 9, 64],
        help="the number of rows (default: 2 9 64)",
    )
    add("--json", type=output_file, metavar="FILE", help="also write the findings to a file")
    parser.epilog = "Exit status: 0 measured, 2 bad usage, 3 not saved, 130 interrupted."
    parser.set_defaults(run=_run)


def _run(arguments: Namespace) -> int:
    require("torch", "ops")
    import torch

    device = _device(torch, arguments.device)
    label = str(device)
    if torch.device(device).type != "cpu" and (emulated := emulated_device(builtin_platform())):
        label += f" ({emulated})"
    axes = [arguments.op, arguments.dtype, arguments.width, arguments.batch]
    ops, dtypes, widths, batches = (list(dict.fromkeys(values)) for values in axes)
    checkpoint = Checkpoint(arguments.json)
    findings: list[Finding] = []
    status = "interrupted"
    try:
        with progress() as announce:
            for op in ops:
                announce(f"Measuring {op} on {label}")
                findings.extend(measure_ops(device, [op], dtypes, widths, batches))
        status = "complete"
    finally:
        about = {"format_version": FORMAT_VERSION, "tool": "ops", "status": status}
        where = {"device": label, "torch": str(torch.__version__)}
        saved = checkpoint.finish(about | where | {"findings": list(map(asdict, findings))})
        _print(findings, batches, label)
    return 0 if saved else 3


def _device(torch: Any, name: str | None) -> Any:
    if name is None:
        return (
            torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
        )
    try:
        torch.zeros(1, device=name).item()
    except Exception as error:  # Which one depends on how torch was built.
        problem = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"torch cannot use --device {name!r}: {problem}. Try cpu.") from None
    return name


def _print(findings: Sequence[Finding], batches: Sequence[int], device: str) -> None:
    rows = []
    for (op, dtype, width), group in groupby(findings, lambda f: (f.op, f.dtype, f.width)):
        found = list(group)
        repeat = max((f.repeat_gap for f in found if f.repeat_gap is not None), default=None)
        scale = max((f.largest_output for f in found if f.largest_output is not None), default=None)
        gaps = [f.batch_gap for f in found] + [None] * (len(batches) - len(found))
        rows.append((op, dtype, str(width), *map(figure, (*gaps, repeat, scale))))
    print("Largest difference in a row's output, against the same row alone:\n")
    batch_headers = [f"Batch {batch}" for batch in batches]
    print_table(("Operation", "Type", "Width", *batch_headers, "Rerun", "Output up to"), rows)

    def listed(affected: Sequence[Finding]) -> str:
        return ", ".join(dict.fromkeys(f"{f.op} ({f.dtype})" for f in affected)) or "none"

    print(f"Depend on the batch on {device}: {listed([f for f in findings if f.batch_gap])}.")
    print(f"Vary from run to run on {device}: {listed([f for f in findings if f.repeat_gap])}.")
    for error in dict.fromkeys(f.error for f in findings if f.error):
        print(f"Could not run {listed([f for f in findings if f.error == error])}: {error}")
