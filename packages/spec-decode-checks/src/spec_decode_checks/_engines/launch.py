"""A side that can be started, as often as crashes make that necessary."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._model.options import TIMEOUT
from .._model.side import Side
from .._secrets import Secrets
from .interface import Driver
from .process import EngineProcess


@dataclass(frozen=True)
class Launcher:
    side: Side
    open: Callable[[], Driver]
    secrets: Secrets
    timeout: float = TIMEOUT


def offline_launcher(side: Side, log: Path, timeout: float, secrets: Secrets) -> Launcher:
    return Launcher(
        side,
        lambda: EngineProcess(side, log=log, timeout=timeout, secrets=secrets),
        secrets,
        timeout,
    )


def server_launcher(
    url: str,
    api_key: str | None,
    timeout: float,
    concurrency: int,
    secrets: Secrets,
    adapter: str | None = None,
) -> Launcher:
    # httpx takes a while to import, and most runs have no server.
    from .servers._http import Http, public_url
    from .servers.vllm import VllmServer

    secrets.add(api_key)
    return Launcher(
        Side(url=public_url(url)),
        lambda: VllmServer(Http(url, api_key, timeout, concurrency, secrets), adapter),
        secrets,
        timeout,
    )
