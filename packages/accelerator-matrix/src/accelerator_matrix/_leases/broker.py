"""Wait for a lease and hold it: the ledger, the policy and the real devices, joined."""

import os
import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

from accelerator_matrix import _devices, _process_tree
from accelerator_matrix._devices import Device
from accelerator_matrix._leases import policy
from accelerator_matrix._leases.lease import DeviceLease
from accelerator_matrix._leases.ledger import Ledger
from accelerator_matrix._leases.policy import Claim, LeaseError, Memory, NeverFits, format_gib

_POLL_SECONDS = 0.01
# A holder's death, or another program's exit, does not show in the ledger.
_RECHECK_SECONDS = 0.5
_HEARTBEAT_SECONDS = 5.0
_SUSPENDED_SECONDS = 60.0
FIRST_NOTICE_SECONDS = 10.0
_NEXT_NOTICE_SECONDS = 60.0
# Below the range from which the kernel gives ports to anyone who asks for port 0.
_PORTS = range(20000, 32768)


@dataclass
class Holding:
    """A granted lease, as the parent sees it."""

    lease: DeviceLease
    devices: list[Device]
    mark: int
    waited: float
    peak_bytes: int | None = None

    @property
    def env(self) -> dict[str, str | None]:
        # That variable would win over the lease's kv_cache_memory_bytes.
        return _devices.visibility_env(self.devices) | {"VLLM_CPU_KVCACHE_SPACE": None}

    def sample(self) -> None:
        use = max(_use_by_mark(device)[self.mark] for device in self.devices)
        if host := next((device.host for device in self.devices if device.host), None):
            use += _use_by_mark(host)[self.mark] // len(self.devices)
        if use:
            self.peak_bytes = max(use, self.peak_bytes or 0)


class Broker:
    def __init__(self, accelerator: str, cap_bytes: int | None, wait_timeout: float) -> None:
        self._accelerator, self._cap, self._wait_timeout = accelerator, cap_bytes, wait_timeout
        self._ledger = Ledger()

    @contextmanager
    def hold(self, test: str, request: policy.Request, mark: int) -> Iterator[Holding]:
        limits = self._limits(request)
        claim = Claim(mark, test, os.getpid(), request.size, request.devices, limits)
        started = time.monotonic()
        with self._ledger.owning(claim):
            claim = self._wait(claim)
            devices = [self._visible[key] for key in claim.granted[: claim.count]]
            lease = DeviceLease(
                self._accelerator,
                tuple(device.id for device in devices),
                claim.size / 2**30,
                claim.port,
                max(device.total_bytes for device in devices),
                devices[0].emulated,
            )
            yield Holding(lease, devices, mark, time.monotonic() - started)

    @cached_property
    def _visible(self) -> dict[str, Device]:
        return self._query()

    def _query(self) -> dict[str, Device]:
        try:
            devices = _devices.visible_devices(self._accelerator)
        except _devices.DeviceQueryError as error:
            raise LeaseError(f"Cannot read the {self._accelerator} devices: {error}") from None
        return {_key(device): device for device in devices}

    def _capacity(self, device: Device) -> int:
        return min(device.total_bytes, self._cap or device.total_bytes)

    def _limits(self, request: policy.Request) -> dict[str, int]:
        capacities = {key: self._capacity(device) for key, device in self._visible.items()}
        if request.devices > len(capacities):
            raise NeverFits(
                f"needs {request.devices} {self._accelerator} devices; {len(capacities)} visible"
            )
        best = sorted(capacities.values())[-request.devices]
        if request.size > best:
            each = f" on each of {request.devices} devices" if request.devices > 1 else ""
            source = "--device-memory-gib" if best == self._cap else self._accelerator
            raise NeverFits(
                f"needs {format_gib(request.size)}{each}; "
                f"the capacity is {format_gib(best)} ({source})"
            )
        limits = {key: size for key, size in capacities.items() if size >= request.size}
        hosts = [host for key in limits if (host := self._visible[key].host)]
        shared = request.size * (request.devices - len(limits) + len(hosts))
        if hosts and shared > hosts[0].total_bytes:
            raise NeverFits(
                f"needs {format_gib(shared)} of the host memory that the devices share; "
                f"the capacity is {format_gib(hosts[0].total_bytes)}"
            )
        return limits | {_key(host): host.total_bytes for host in hosts}

    def _wait(self, wanted: Claim) -> Claim:
        started = last_blocked_by_tests = time.monotonic()
        next_notice = started + FIRST_NOTICE_SECONDS
        while True:
            memory = self._measure()
            with self._ledger.claims() as claims:
                claim = next((c for c in claims if c.mark == wanted.mark), wanted)
                if claim is wanted:
                    claims.append(claim)
                if time.time() - claim.seen > _HEARTBEAT_SECONDS:
                    claim.seen = time.time()
                if policy.grant(claim, [c for c in claims if not _is_suspended(c)], memory):
                    claim.port = _free_port({c.port for c in claims})
                    return claim
                version = self._ledger.version()

            now = time.monotonic()
            if any(claim.limits.keys() & other.granted for other in claims):
                last_blocked_by_tests = now
            elif now - last_blocked_by_tests > self._wait_timeout:
                state = _describe(claim, claims, memory)
                raise LeaseError(
                    f"Gave up after {self._wait_timeout:g} s (device_wait_timeout) {state}"
                )
            if now >= next_notice:
                next_notice = now + _NEXT_NOTICE_SECONDS
                state = _describe(claim, claims, memory)
                # Standard error is the one stream of an xdist worker that reaches the terminal.
                notice = f"\n{claim.test} has spent {now - started:.0f} s {state}\n"
                with suppress(OSError):
                    os.write(2, notice.encode(errors="replace"))
            while self._ledger.version() == version and time.monotonic() < now + _RECHECK_SECONDS:
                time.sleep(_POLL_SECONDS)

    def _measure(self) -> dict[str, Memory]:
        """Read the devices. It can take seconds, so it is done without the ledger's lock."""
        devices = self._query()
        tight = [d for d in devices.values() if d.host or d.free_bytes < self._capacity(d)]
        use = _use_by_key(tight)
        if any(use.values()):
            devices = self._query()
            # Only what was in use both before and after surely is part of that reading.
            use = {key: after & use[key] for key, after in _use_by_key(tight).items()}
        hosts = {_key(d.host): d.host for d in devices.values() if d.host}
        return {
            key: Memory(d.free_bytes, use.get(key, {}), _key(d.host) if d.host else None)
            for key, d in (devices | hosts).items()
        }


def _key(device: Device) -> str:
    return f"{'emulated-' * device.emulated}{device.accelerator}:{device.id}"


def _is_suspended(claim: Claim) -> bool:
    """Whether it waits in a run that was stopped, as by Ctrl-Z, and so would not take its turn."""
    return not claim.granted and time.time() - claim.seen > _SUSPENDED_SECONDS


def _use_by_mark(device: Device) -> Counter[int]:
    use: Counter[int] = Counter()
    for pid, size in (_devices.process_memory(device) or {}).items():
        if mark := _process_tree.mark_of(pid):
            use[mark] += size
    return use


def _use_by_key(devices: list[Device]) -> dict[str, Counter[int]]:
    use = {_key(device): _use_by_mark(device) for device in devices}
    for device in devices:
        if host := device.host:
            if _key(host) not in use:
                use[_key(host)] = _use_by_mark(host)
            # What a driver allocates is no part of a process's resident memory.
            use[_key(host)] += use[_key(device)]
    return use


def _free_port(taken: set[int]) -> int:
    # The system's generator, because test suites seed the shared one.
    for port in random.SystemRandom().sample(_PORTS, 200):
        if port not in taken:
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
                return port
    raise LeaseError(f"Found no free port from {_PORTS[0]} to {_PORTS[-1]} on 127.0.0.1.")


def _describe(claim: Claim, claims: list[Claim], memory: dict[str, Memory]) -> str:
    lines = [f"waiting for {format_gib(claim.size)} on {claim.count} of these devices:"]
    for key in [key for key in claim.limits if key in memory]:
        free, limit = format_gib(memory[key].free), format_gib(claim.limits[key])
        state = f"allocates from {host}" if (host := memory[key].host) else f"{free} free"
        if host and memory[key].free < claim.limits[key]:
            state = f"{free} free, {state}"
        lines.append(f"  {key}: capacity {limit}, {state}")
        lines += [
            f"    {format_gib(holder.size)} held by {holder.test} (pytest pid {holder.pid})"
            for holder in claims
            if key in holder.granted
        ] or ["    no test holds any: other programs use the rest"]
    if others := sum(not other.granted for other in claims) - 1:
        lines.append(f"  {others} more waiting")
    return "\n".join(lines)
