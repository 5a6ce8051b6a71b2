"""Every check of this repository. CONTRIBUTING.md describes the sessions."""

import sys
from pathlib import Path

import nox

# Only nox is installed at this point, so the lanes come from the checkout.
sys.path.insert(0, str(Path("packages/accelerator-matrix/src").resolve()))
sys.path.insert(0, str(Path("ci").resolve()))

from accelerator_matrix.nox import Matrix
from workspace import PACKAGES, PYTHONS, group

nox.needs_version = ">=2025.5.1"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

WORKSPACE = [*(f"--editable={package.requirement()}" for package in PACKAGES), *group("test")]
WITH_TESTBED = {"PYTHONPATH": str(Path("tests").resolve())}
ENGINE_FREE = ["pytest", "--numprocesses=auto", "--maxschedchunk=1", "-m", "not engine"]


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the packages' types."""
    session.install(*WORKSPACE, *group("typecheck"))
    session.run("mypy", *(package.folder / "src" for package in PACKAGES))


matrix = Matrix(install=WORKSPACE, requirements="ci/requirements")
matrix.add_sessions()


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """Run every test that needs no engine."""
    session.install(*WORKSPACE, env={"UV_COMPILE_BYTECODE": "1"})
    session.run(*ENGINE_FREE, *session.posargs)


@nox.session(default=False)
@nox.parametrize(
    "python,pytest",
    [nox.param(python, 9, id=python) for python in PYTHONS]
    + [nox.param(PYTHONS[0], 8, id="pytest8")],
)
def compat(session: nox.Session, pytest: int) -> None:
    """Run the same on each supported Python, and on pytest 8."""
    session.install(*WORKSPACE, f"pytest=={pytest}.*", env={"UV_COMPILE_BYTECODE": "1"})
    session.run(*ENGINE_FREE, *session.posargs)


@nox.session(default=False, python=[PYTHONS[0], PYTHONS[-1]])
def dist(session: nox.Session) -> None:
    """Build each package, or those named after --, then install and test it alone."""
    session.install("pip>=25", "uv")
    session.run("python", "ci/dist.py", *session.posargs)


@nox.session(default=False, python=False)
def contract(session: nox.Session) -> None:
    """Check determinism-kwargs' settings against the newest official release of vLLM."""
    engine = matrix.environment(session, accelerator="cpu", emulate=True)
    # That wheel only shadows the pinned one, and only for this run.
    newest = str(session.cache_dir.resolve() / "newest-vllm")
    install = ["uv", "pip", "install", "--no-deps", "--upgrade", "--compile-bytecode"]
    engine.run(*install, f"--python={engine.python}", f"--target={newest}", *group("contract"))
    overlay = {"PYTHONPATH": newest, "INTERPRETED_VLLM": "any-version"}
    engine.run("uv", "pip", "list", f"--python={engine.python}", f"--target={newest}")
    engine.run("pytest", "tests/test_determinism_contract.py", *session.posargs, env=overlay)


@nox.session(default=False, python=False)
def demo(session: nox.Session) -> None:
    """Show the three failures on real vLLM."""
    engine = matrix.environment(session, emulate=True)
    engine.run("python", "demo/demo.py", *session.posargs, env=WITH_TESTBED)


@nox.session(default=False, python=False)
def faults(session: nox.Session) -> None:
    """Plant each fault of the catalogue in real vLLM: with --emulate, in its V2 model runner."""
    engine = matrix.environment(session)
    engine.run("python", "-m", "testbed.catalogue", *session.posargs, env=WITH_TESTBED)


@nox.session(default=False, python=False)
def bench(session: nox.Session) -> None:
    """Run every benchmark, or the topics named after --."""
    engine = matrix.environment(session, emulate=session.posargs == ["interpreter"])
    topics = sorted(
        path.stem.removeprefix("bench_") for path in Path("benchmarks").glob("bench_*.py")
    )
    if unknown := set(session.posargs) - set(topics):
        session.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(topics)}")
    failed = []
    for topic in session.posargs or topics:
        try:
            # Only this topic is about the interpreter; the others need the fastest engine.
            host = matrix.environment(session, emulate=True) if topic == "interpreter" else engine
            host.run("python", f"benchmarks/bench_{topic}.py", env=WITH_TESTBED)
        except nox.command.CommandFailed:
            failed.append(topic)
    if failed:
        session.error(f"could not measure {', '.join(failed)}")
