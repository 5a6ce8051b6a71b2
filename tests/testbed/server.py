"""A real `vllm serve`, or another engine's server, on the loopback interface."""

import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from testbed.engine import ENGINE_ENV

HOST = "127.0.0.1"
BOOT_TIMEOUT_S = 900
SHUTDOWN_GRACE_S = 15


def cli_args(engine_kwargs: Mapping[str, Any]) -> list[str]:
    """Spell `LLM` keyword arguments as `vllm serve` flags."""
    flags = []
    for name, value in engine_kwargs.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            flags += [f"--{flag}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return flags


def serve(
    model: str, *flags: str, port: int | None = None, log_path: Path | None = None
) -> AbstractContextManager[str]:
    """Yield the base URL (without `/v1`) once the server is healthy; then end its processes."""
    program = Path(sysconfig.get_path("scripts"), "vllm")
    return running([program, "serve", model, *flags], port, log_path)


@contextmanager
def running(
    command: Sequence[str | Path], port: int | None = None, log_path: Path | None = None
) -> Iterator[str]:
    """Any server that takes --host and --port, and answers /health."""
    with ExitStack() as stack:
        if log_path is None:
            log_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.log")
        port = _free_port(port or 0)
        # In a group of its own, the server would outlive a run that `timeout` or CI ends.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous)
        server = subprocess.Popen(
            [*command, "--host", HOST, "--port", str(port)],
            env=ENGINE_ENV | os.environ,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log_path.open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stack.callback(_end_process_group, server)
        url = f"http://{HOST}:{port}"
        _wait_until_healthy(server, url, log_path)
        yield url


@contextmanager
def forwarded(url: str) -> Iterator[str]:
    """The same server at another port, as behind a tunnel."""

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((HOST, httpx.URL(url).port)) as server:
                other = {self.request: server, server: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Tunnel) as tunnel:
        threading.Thread(target=tunnel.serve_forever).start()
        try:
            yield f"http://{HOST}:{tunnel.server_address[1]}"
        finally:
            tunnel.shutdown()


def _free_port(port: int) -> int:
    """Raises if the port is taken: the health check would then be answered by another server."""
    with socket.create_server((HOST, port)) as probe:
        return probe.getsockname()[1]


def _wait_until_healthy(server: subprocess.Popen[bytes], url: str, log_path: Path) -> None:
    deadline = time.monotonic() + BOOT_TIMEOUT_S
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return
            time.sleep(0.1)
    outcome = "timed out" if server.poll() is None else f"exited with {server.returncode}"
    tail = log_path.read_text(errors="replace").splitlines()[-60:]
    raise RuntimeError("\n".join([f"The server {outcome} while booting. Its log ends:", *tail]))


def _end_process_group(server: subprocess.Popen[bytes]) -> None:
    """By group, since an engine core can outlive the server that started it."""
    try:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(SHUTDOWN_GRACE_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    while any(_runs_in_group(process, server.pid) for process in psutil.process_iter()):
        time.sleep(0.05)


def _runs_in_group(process: psutil.Process, group: int) -> bool:
    try:
        return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE
    except (ProcessLookupError, psutil.NoSuchProcess):
        return False
