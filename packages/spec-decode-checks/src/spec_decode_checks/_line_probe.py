"""In each process of a candidate: note which changes run. `_sources` puts the calls here."""

import dis
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

VARIABLE = "SPEC_DECODE_CHECKS_PROBES"
WATCHED, RAN = "watched.json", "ran.jsonl"
_KERNEL_LINES = "interpreted_vllm.kernel_lines"
# vLLM warms each sampler kernel up with requests of its own, whose answers nobody judges.
_WARM_UP = re.compile("warmup|_dummy_sampler_run")
_OF_AN_EMPTY_BODY = {"RESUME", "NOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST"}

_folder = os.environ.get(VARIABLE)
_seen: set[tuple[str, bool]] = set()


def ran(key: str) -> None:
    if _folder and (key, False) not in _seen and (entry := (key, _is_warming_up())) not in _seen:
        _seen.add(entry)
        with Path(_folder, RAN).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


# torch.compile then calls it while it traces, and leaves it out of the graph.
ran._dynamo_marked_constant = True  # type: ignore[attr-defined]


def differ(old: Any, new: Any) -> bool:
    """A tensor is taken to: asking would wait for the device."""
    if isinstance(new, bool):  # apart, since torch.compile may be tracing this
        return bool(old != new)
    return bool(np.any(old != new)) if isinstance(new, (np.bool_, np.ndarray)) else True


def is_not_zero(term: Any) -> bool:
    if isinstance(term, (int, float, list, tuple)):
        return bool(term)
    return bool(np.any(term)) if isinstance(term, (np.number, np.ndarray)) else True


def has_a_body(method: Any) -> bool:
    torch = sys.modules.get("torch")
    if (torch and torch.compiler.is_compiling()) or not hasattr(method, "__code__"):
        return True
    return any(step.opname not in _OF_AN_EMPTY_BODY for step in dis.get_instructions(method))


def _is_warming_up() -> bool:
    frame: Any = sys._getframe(2)
    while frame and frame.f_code.co_name != "<module>":
        if _WARM_UP.search(frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False


def _watch(names: dict[str, str]) -> None:
    """Kernels' files and data files, which have no probes."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == _KERNEL_LINES and (name := names.get(arguments[0])):
            for line in arguments[1]:
                ran(f"{name}:{line}")
        elif event == "open" and (name := names.get(str(arguments[0]))):
            ran(name)

    if names:
        sys.addaudithook(hear)


if _folder:
    _watch(json.loads(Path(_folder, WATCHED).read_bytes()))
