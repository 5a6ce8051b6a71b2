"""Read and check the markers, skip what this lane does not run, and note what to isolate."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature, signature
from typing import TypeVar

import pytest

from accelerator_matrix._lanes import ACCELERATORS, START_METHODS, require_choice
from accelerator_matrix._leases.policy import Request
from accelerator_matrix._settings import GIB, Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Isolation:
    """What a test that gets its own process has asked for."""

    timeout: float | None = None
    memory: Request | None = None


ISOLATION = pytest.StashKey[Isolation]()
IS_CHILD = pytest.StashKey[bool]()


def apply_markers(config: pytest.Config, items: list[pytest.Item]) -> None:
    if IS_CHILD in config.stash:
        return  # It collects a whole file again, for one test whose markers its parent has read.
    settings = Settings.of(config)
    for item in items:
        accelerators = _read(item, "accelerator", _accelerator)
        start_methods = _read(item, "start_method", _start_method)
        timeouts = _read(item, "isolated", _isolated)
        memory = next(iter(_read(item, "device_memory", _device_memory)), None)
        if memory is None and "device_lease" in getattr(item, "fixturenames", ()):
            raise pytest.UsageError(
                f"{item.nodeid} uses device_lease: add @pytest.mark.device_memory(gib=N)"
            )
        if reason := _skip_reason(settings, accelerators, start_methods, memory is not None):
            item.add_marker(pytest.mark.skip(reason=reason))
        elif timeouts or memory:
            item.stash[ISOLATION] = Isolation(next(filter(None, timeouts), None), memory)


def _skip_reason(
    settings: Settings,
    accelerators: list[tuple[str, ...]],
    start_methods: list[tuple[str, ...]],
    needs_device: bool,
) -> str | None:
    lane = settings.lane
    for names in accelerators:
        if lane.accelerator not in names:
            return f"needs accelerator {' or '.join(names)}; the lane is {lane.name}"
        if needs_device and settings.hardware not in names:
            return f"needs a {lane.accelerator} device; the lane has only its policy"
    for names in start_methods:
        if lane.start_method not in names:
            return f"needs start method {' or '.join(names)}; the lane is {lane.name}"
    return None


def _read(item: pytest.Item, name: str, parse: Callable[..., T]) -> list[T]:
    """Parse each marker of this name, closest first."""
    parsed = []
    for mark in item.iter_markers(name):
        try:
            parsed.append(parse(*mark.args, **mark.kwargs))
        except (TypeError, ValueError) as error:
            given = [*map(repr, mark.args), *(f"{k}={v!r}" for k, v in mark.kwargs.items())]
            problem = error if isinstance(error, ValueError) else f"use {name}{_usage(parse)}"
            raise pytest.UsageError(
                f"{item.nodeid}: @pytest.mark.{name}({', '.join(given)}): {problem}"
            ) from None
    return parsed


def _usage(parse: Callable[..., object]) -> str:
    bare = [p.replace(annotation=p.empty) for p in signature(parse).parameters.values()]
    return str(Signature(bare))


def _accelerator(*names: str) -> tuple[str, ...]:
    return _some_of("accelerator", names, ACCELERATORS)


def _start_method(*names: str) -> tuple[str, ...]:
    return _some_of("start method", names, START_METHODS)


def _isolated(*, timeout: object = None) -> float | None:
    return None if timeout is None else _positive("timeout", timeout)


def _device_memory(gib: object, devices: object = 1) -> Request:
    if isinstance(devices, bool) or not isinstance(devices, int) or devices < 1:
        raise ValueError("devices must be a whole number, 1 or more")
    return Request(max(1, int(_positive("gib", gib) * GIB)), devices)


def _some_of(what: str, names: tuple[str, ...], choices: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError(f"name at least one of {', '.join(choices)}")
    for name in names:
        require_choice(what, name, choices)
    return names


def _positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e9:
        raise ValueError(f"{name} must be a positive number")
    return value
