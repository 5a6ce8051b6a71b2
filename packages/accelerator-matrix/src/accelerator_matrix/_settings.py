"""The options and ini values of one pytest run, checked. Hardware is detected on first use."""

import math
import os
import sys
from functools import cached_property

import pytest

from accelerator_matrix import _devices
from accelerator_matrix._lanes import ACCELERATORS, START_METHODS, Lane, require_choice

GIB = 2**30
VLLM_START_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"


class Settings:
    def __init__(self, config: pytest.Config) -> None:
        self.given_accelerator = _choice(config, "--accelerator", ACCELERATORS)
        self.given_start_method = _choice(config, "--start-method", START_METHODS)
        self.emulate: bool = config.getoption("emulate")
        self.strict_start_method: bool = config.getoption("strict_start_method")
        self.strict_device_memory: bool = config.getoption("strict_device_memory")
        cap = config.getoption("device_memory_gib")
        self.cap_bytes = None if cap is None else int(_positive("--device-memory-gib", cap) * GIB)
        self.preload: list[str] = config.getini("forkserver_preload")
        self.wait_timeout, self._gib_per_worker = (
            _positive(name, config.getini(name))
            for name in ("device_wait_timeout", "device_memory_per_worker")
        )
        self._inherited_start_method = os.environ.get(VLLM_START_METHOD)
        try:
            self.emulated_gpu = _devices.emulated_gpu()
        except _devices.DeviceQueryError as error:
            raise pytest.UsageError(str(error)) from None

        if self.emulate and not self.given_accelerator:
            raise pytest.UsageError("--emulate needs the lane to emulate: add --accelerator NAME")
        if self.strict_start_method and not self.given_start_method:
            raise pytest.UsageError("--strict-start-method needs --start-method NAME")
        wanted = None if self.emulate else self.given_accelerator
        if wanted and (absence := _devices.absence(wanted)):
            raise pytest.UsageError(
                f"--accelerator {wanted}: {absence}. "
                f"Add --emulate to apply the {wanted} lane's policy to the hardware at hand."
            )

    @classmethod
    def of(cls, config: pytest.Config) -> "Settings":
        if SETTINGS not in config.stash:
            config.stash[SETTINGS] = cls(config)
        return config.stash[SETTINGS]

    @cached_property
    def hardware(self) -> str:
        """The accelerator that leases come from. Only `--emulate` makes it another lane's."""
        if self.given_accelerator and not _devices.absence(self.given_accelerator):
            return self.given_accelerator
        return _devices.detect_accelerator()

    @cached_property
    def lane(self) -> Lane:
        accelerator = self.given_accelerator or self.hardware
        # Without the option, follow vLLM: it forks unless it is told, or known, not to.
        can_fork = sys.platform == "linux" and accelerator != "xpu"
        default = "fork" if can_fork and self._inherited_start_method != "spawn" else "spawn"
        emulated = self.emulate or self.emulated_gpu is not None
        return Lane(accelerator, self.given_start_method or default, emulated)

    def affordable_workers(self, by_cores: int) -> int:
        """How many xdist workers the memory feeds. xdist asks before any test is collected."""
        if os.name != "posix" or "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
            return by_cores
        memory = _devices.visible_devices("cpu")[0].free_bytes
        # A project that only has the plugin installed should not be limited by an idle GPU.
        if self.given_accelerator or self.cap_bytes:
            try:
                devices = _devices.visible_devices(self.hardware)
            except _devices.DeviceQueryError as error:
                raise pytest.UsageError(f"-n auto: {error}") from None
            sizes = (min(d.total_bytes, self.cap_bytes or d.total_bytes) for d in devices)
            memory = min(memory, sum(sizes))
        return min(by_cores, max(1, int(memory / GIB / self._gib_per_worker)))


SETTINGS = pytest.StashKey[Settings]()


def _choice(config: pytest.Config, option: str, choices: tuple[str, ...]) -> str | None:
    value: str | None = config.getoption(option)
    if value is not None:
        try:
            require_choice(option, value, choices)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
    return value


def _positive(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < 1e9:
        raise pytest.UsageError(f"{name} must be a positive number, such as 4; got {text!r}")
    return number
