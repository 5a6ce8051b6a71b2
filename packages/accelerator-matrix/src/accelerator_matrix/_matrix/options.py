"""The arguments after `--` that belong to a lane. All others go to pytest."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accelerator_matrix._matrix import LaneError

VLLM_VARIABLE = "ACCELERATOR_MATRIX_VLLM"


class Shard(NamedTuple):
    number: int
    total: int


def parse_shard(text: str) -> Shard:
    numbers = re.fullmatch(r"(\d+)/(\d+)", text)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise LaneError(f"--shard {text!r} is not K/N with K from 1 to N; try --shard 1/4")
    return Shard(int(numbers[1]), int(numbers[2]))


@dataclass(frozen=True)
class Options:
    emulate: bool
    vllm: str | None
    shard: Shard | None
    rest: list[str]
    policy_only: bool = False


def parse_options(posargs: Sequence[str]) -> Options:
    values = {"--vllm": os.environ.get(VLLM_VARIABLE, "")}
    emulate, policy_only, rest = False, False, []
    # `-- --emulate -- -k name` is a natural way to write it, and pytest would misread the `--`.
    arguments = (argument for argument in posargs if argument != "--")
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if argument == "--emulate":
            emulate = True
        elif argument == "--policy-only":
            policy_only = True
        elif name in ("--vllm", "--shard"):
            values[name] = value if equals else next(arguments, "")
            if not values[name] or values[name].startswith("-"):
                raise LaneError(f"{name} needs a value")
        else:
            rest.append(argument)
    shard = parse_shard(values["--shard"]) if "--shard" in values else None
    return Options(emulate, values["--vllm"] or None, shard, rest, policy_only)
