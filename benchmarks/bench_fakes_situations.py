"""Which way of faking an entry point works in which situation: the table in the package's README.

Every cell runs in a new interpreter. The three techniques are a monkeypatch of
`importlib.metadata.entry_points`, a temporary dist-info on `sys.path` and PYTHONPATH for each test,
and entrypoint-fakes inside an empty scope, which its pytest plugin opens around a run.

Where a situation is about what is left afterwards, the fake must first have been seen there.
"""

import importlib.metadata
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import entry_points as bound_early
from pathlib import Path
from unittest import mock

from entrypoint_fakes import FakeEntryPoints

GROUP, NAME, VALUE = "demo", "mine", "json:loads"
REAL_GROUP, REAL_NAME = "pytest11", "entrypoint_fakes"
SEES_FAKE = f"bool(__import__('importlib.metadata').metadata.entry_points(group={GROUP!r}))"
SEES_REAL = f"bool(__import__('importlib.metadata').metadata.entry_points(name={REAL_NAME!r}))"

# Each adds the fake and hides the real entry point, as far as it can.
Technique = Callable[[], AbstractContextManager[object]]


def monkeypatch() -> AbstractContextManager[object]:
    fake = importlib.metadata.EntryPoint(NAME, VALUE, GROUP)

    def entry_points(**query: str) -> object:
        found = [*bound_early(**query), *([fake] if fake.matches(**query) else [])]
        return importlib.metadata.EntryPoints(e for e in found if e.name != REAL_NAME)

    return mock.patch("importlib.metadata.entry_points", entry_points)


@contextmanager
def dist_info() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        info = Path(folder, "fake-0.dist-info")
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fake\nVersion: 0\n")
        (info / "entry_points.txt").write_text(f"[{GROUP}]\n{NAME} = {VALUE}\n")
        pythonpath = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        with (
            mock.patch.object(sys, "path", [folder, *sys.path]),
            mock.patch.dict(os.environ, PYTHONPATH=pythonpath),
        ):
            yield


@contextmanager
def entrypoint_fakes() -> Iterator[None]:
    with FakeEntryPoints() as fakes:
        fakes.add(GROUP, NAME, VALUE)
        fakes.hide(REAL_GROUP, REAL_NAME)
        yield


def pool(method: str) -> "multiprocessing.pool.Pool":
    workers = multiprocessing.get_context(method).Pool(1)
    workers.apply(os.getpid)
    return workers


def in_subprocess(expression: str, *flags: str) -> bool:
    command = [sys.executable, *flags, "-c", f"print({expression})"]
    return subprocess.check_output(command, text=True).strip() == "True"


def in_new_pool(method: str, expression: str = SEES_FAKE) -> bool:
    with pool(method) as workers:
        return workers.apply(eval, [expression])


def during(check: Callable[[], bool]) -> Callable[[Technique], bool]:
    def situation(technique: Technique) -> bool:
        with technique():
            return check()

    return situation


def running_pool(technique: Technique) -> bool:
    with pool("spawn") as workers, technique():
        return workers.apply(eval, [SEES_FAKE])


def subprocess_of_running_forkserver(technique: Technique) -> bool:
    with pool("forkserver"), technique(), pool("forkserver") as workers:
        return workers.apply(in_subprocess, [SEES_FAKE])


def gone_from_surviving_pool(technique: Technique) -> bool:
    with technique():
        workers = pool("fork")
        seen = workers.apply(eval, [SEES_FAKE])
    with workers:
        return seen and not workers.apply(eval, [SEES_FAKE])


def pluggy_loads() -> bool:
    import pluggy

    return pluggy.PluginManager(GROUP).load_setuptools_entrypoints(GROUP) == 1


def with_warm_cache(find: Callable[[], bool]) -> Callable[[Technique], bool]:
    return lambda technique: not find() and during(find)(technique) and not find()


def stevedore_finds() -> bool:
    from stevedore import ExtensionManager

    return NAME in ExtensionManager(GROUP)


def pkg_resources_finds() -> bool:
    import pkg_resources

    return bool(list(pkg_resources.iter_entry_points(GROUP)))


SITUATIONS = {
    "Seen in the test's process": during(lambda: eval(SEES_FAKE)),
    "Seen through an early `from importlib.metadata import`": during(
        lambda: bool(bound_early(group=GROUP))
    ),
    "Seen by pluggy": during(pluggy_loads),
    "Seen by stevedore, already in use": with_warm_cache(stevedore_finds),
    "Seen by pkg_resources, already in use": with_warm_cache(pkg_resources_finds),
    "Seen in a forked child": during(lambda: in_new_pool("fork")),
    "Seen in a spawned child": during(lambda: in_new_pool("spawn")),
    "Seen in a forkserver's child": during(lambda: in_new_pool("forkserver")),
    "Seen in a subprocess": during(lambda: in_subprocess(SEES_FAKE)),
    "Seen in a pool that was already running": running_pool,
    "Seen in a subprocess under an earlier forkserver": subprocess_of_running_forkserver,
    "Gone from a forked pool that outlives the test": gone_from_surviving_pool,
    "A real entry point is hidden in the test's process": during(lambda: not eval(SEES_REAL)),
    "A real entry point is hidden in a spawned child": during(
        lambda: not in_new_pool("spawn", SEES_REAL)
    ),
    "Seen under `python -I` or `-E`": during(
        lambda: in_subprocess(SEES_FAKE, "-I") or in_subprocess(SEES_FAKE, "-E")
    ),
}
TECHNIQUES: dict[str, Technique] = {
    "Monkeypatch": monkeypatch,
    "A dist-info for each test": dist_info,
    "entrypoint-fakes": entrypoint_fakes,
}


def run_cell(situation: str, technique: str) -> None:
    with FakeEntryPoints() if TECHNIQUES[technique] is entrypoint_fakes else nullcontext():
        print("yes" if SITUATIONS[situation](TECHNIQUES[technique]) else "no")


def main() -> None:
    print(f"| Situation | {' | '.join(TECHNIQUES)} |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONWARNINGS": "ignore"}
        for situation in SITUATIONS:
            commands = ([sys.executable, __file__, situation, name] for name in TECHNIQUES)
            cells = (subprocess.check_output(c, env=env, text=True).strip() for c in commands)
            print(f"| {situation} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_cell(*sys.argv[1:]) if sys.argv[1:] else main()
