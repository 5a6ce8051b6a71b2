"""A side that can be started, as often as crashes make that necessary."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from .._model.options import Options
from .._model.settings import Drawn, Setting, for_the_reference, with_settings
from .._model.side import Side
from .._model.workload import TIMEOUT
from .._secrets import Secrets
from .host import Hosts
from .interface import Driver
from .process import EngineProcess
from .registry import BUILT_IN, driver_in
from .text_view import TextView


@dataclass(frozen=True)
class Launcher:
    side: Side
    open: Callable[[], Driver]
    secrets: Secrets
    timeout: float = TIMEOUT
    # The torch references that its engines used on an emulated GPU. Each adds its own as it ends.
    references: set[str] = field(default_factory=set)
    # How each connection to its server failed that was then tried again.
    dropped: list[str] = field(default_factory=list)
    has_the_references_arguments: bool = False
    # Starts the same engine with other arguments. None: they cannot be changed.
    open_as: Callable[[Side], Driver] | None = None

    @property
    def settings(self) -> Mapping[str, Setting]:
        """Those that may be varied."""
        if self.open_as is None or self.side.engine not in BUILT_IN:
            return {}
        return getattr(driver_in(BUILT_IN[self.side.engine]), "settings", {})

    def under(self, drawn: Drawn) -> "Launcher":
        if not (drawn and self.settings and self.open_as):
            return self
        side = with_settings(self.side, drawn)
        return replace(self, side=side, open=partial(self.open_as, side))

    def as_the_reference(self, drawn: Drawn) -> "Launcher":
        return self.under(for_the_reference(self.settings, drawn))

    def with_variables(self, variables: Mapping[str, str]) -> "Launcher":
        """They are this tool's own, and so no part of the side as it is reported."""
        start = self.open_as
        assert start is not None

        def open_as(side: Side) -> Driver:
            return start(msgspec.structs.replace(side, env={**side.env, **variables}))

        return replace(self, open=partial(open_as, self.side), open_as=open_as)

    def take_dropped(self) -> list[str]:
        taken = [self.secrets.mask(error) for error in self.dropped]
        self.dropped.clear()
        return taken


def offline_launcher(
    side: Side, hosts: Hosts, log: Path, timeout: float, secrets: Secrets
) -> Launcher:
    references: set[str] = set()
    open_as = partial(
        EngineProcess, hosts=hosts, log=log, timeout=timeout, secrets=secrets, references=references
    )
    return Launcher(side, partial(open_as, side), secrets, timeout, references, open_as=open_as)


def server_launcher(side: Side, options: Options, secrets: Secrets) -> Launcher:
    # httpx takes a while to import, and most runs have no server.
    from .servers._detect import connect
    from .servers._http import Http, public_url
    from .servers._server import Wanted

    api_key = options["api_key"] or os.environ.get("VLLM_API_KEY")
    timeout, concurrency, adapter = options["timeout"], options["concurrency"], options["lora"]
    secrets.add(api_key, is_credential=True)
    dropped: list[str] = []
    url, adapter = side.url or "", None if adapter is None else os.fspath(adapter)
    wanted = Wanted(side.engine, side.model, adapter, options["max_length"])
    return Launcher(
        msgspec.structs.replace(side, url=public_url(url)),
        lambda: connect(Http(url, api_key, timeout, concurrency, secrets, dropped), wanted),
        secrets,
        timeout,
        dropped=dropped,
    )


def are_one_server(reference: Launcher, candidate: Launcher) -> bool:
    from .servers._sameness import are_one
    from .servers._server import Server

    with closing(reference.open()) as one, closing(candidate.open()) as other:
        return isinstance(one, Server) and isinstance(other, Server) and are_one(one, other)


def in_text(launcher: Launcher) -> Launcher:
    """For the side that is compared with one that shows only text."""

    def open_in_text() -> Driver:
        engine = launcher.open()
        try:
            return engine if "text-only" in engine.describe().features else TextView(engine)
        except BaseException:
            engine.close()
            raise

    return replace(launcher, open=open_in_text, open_as=None)
