# /// script
# dependencies = ["nox>=2025.5.1", "nvidia-ml-py"]
# ///
"""Every check of this repository. CONTRIBUTING.md describes the sessions."""

import argparse
import compileall
import os
import shutil
import sys
from pathlib import Path

import nox

# None of the packages is installed at this point, so the lanes come from the checkout.
sys.path.insert(0, str(Path("packages/accelerator-matrix/src").resolve()))
sys.path.insert(0, str(Path("ci").resolve()))

from accelerator_matrix.nox import Environment, Matrix
from bugs import RELEASES
from workspace import PACKAGES, PYTHONS, group

nox.needs_version = ">=2025.5.1"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

WORKSPACE = [*(f"--editable={package.requirement()}" for package in PACKAGES), *group("test")]
WITH_TESTBED = {"PYTHONPATH": str(Path("tests").resolve())}
ENGINE_FREE = ["pytest", "--numprocesses=auto", "--maxschedchunk=1", "-m", "not engine"]
LLAMA_CPP = "llama.cpp=9222=cpu*"
# Up to 0.34, vLLM imports these for every grammar.
DROPPED_BY_VLLM = ["lm-format-enforcer==0.11.3", "interegular==0.3.3"]
UNDER_FORK_AND_CUDA = [
    "tests/test_interpreted_device.py",
    "tests/test_interpreted_engine.py",
    "tests/test_interpreted_graphs.py",
    "tests/test_interpreted_kernels.py",
    "tests/test_interpreted_memory.py",
    "tests/test_interpreted_references.py",
    "tests/test_interpreted_rounding.py",
    "tests/test_logits_processor_monkeypatch.py::test_works_in_a_forked_child",
    "tests/test_spec_decode_families.py::test_what_the_gpu_cannot_run_is_named_and_is_no_finding",
    "tests/test_spec_decode_faults.py::test_the_readmes_example",
]
ON_PYTESTS_INTERNALS = [
    "packages/accelerator-matrix/tests/plugin/test_isolated_outcomes.py",
    "packages/accelerator-matrix/tests/plugin/test_like_a_plain_test.py",
    "packages/accelerator-matrix/tests/plugin/test_same_case.py",
    "packages/determinism-kwargs/tests/test_pytest_plugin.py",
    "packages/entrypoint-fakes/tests/test_pytest_plugin.py",
]


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(str(package.folder / "src") for package in PACKAGES)
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": sources})


@nox.session
def typecheck(session: nox.Session) -> None:
    """Check the packages' types."""
    session.install(*WORKSPACE, *group("typecheck"))
    session.run("mypy", *(package.folder / "src" for package in PACKAGES))


matrix = Matrix(install=WORKSPACE, requirements="ci/requirements")
matrix.add_sessions()


def overlay(session: nox.Session, engine: Environment, name: str, *requirements: str) -> str:
    """A folder with these alone, or that dependency group, to shadow the lanes' by PYTHONPATH."""
    folder = str(session.cache_dir.resolve() / name)
    install = ["uv", "pip", "install", "--no-deps", "--upgrade", "--compile-bytecode"]
    wanted = requirements or group(name)
    engine.run(*install, f"--python={engine.python}", f"--target={folder}", *wanted)
    return folder


@nox.session(default=False, python=False)
def ci(session: nox.Session) -> None:
    """Run what CI runs: each test but the slow ones, twice where fork or the vendor matters."""
    # Where Python may not write bytecode, each of hundreds of processes would compile them again.
    for package in PACKAGES:
        compileall.compile_dir(package.folder / "src", quiet=1)
    for name in ("lint", "typecheck", "oldest-pytest"):
        session.notify(name, [])
    emulated = ["--emulate", "-m", "not slow", *session.posargs]
    session.notify("rocm-spawn", emulated)
    session.notify("cuda-fork", [*UNDER_FORK_AND_CUDA, *emulated])
    session.notify("peers", [])


@nox.session(default=False, python=False)
def peers(session: nox.Session) -> None:
    """Run `versions` and `llama-cpp` side by side."""
    engine = matrix.environment(session, emulate=True)
    env = {
        "OLDER_VLLM": overlay(session, engine, "older-vllm"),
        "LLAMA_SERVER": llama_server(session),
    }
    files = ["tests/versions.py", "tests/llama_cpp_live.py"]
    engine.run("pytest", "-n2", "--dist=loadfile", *files, *session.posargs, env=env)


@nox.session(default=False, python=False)
def versions(session: nox.Session) -> None:
    """Compare the lanes' vLLM with the release before it, through spec-decode-checks."""
    engine = matrix.environment(session, emulate=True)
    older = overlay(session, engine, "older-vllm")
    engine.run("pytest", "tests/versions.py", *session.posargs, env={"OLDER_VLLM": older})


@nox.session(default=False, python=False, name="vllm-tests")
def vllm_tests(session: nox.Session) -> None:
    """Run a sample of vLLM's own tests on an emulated GPU: -- [--gpu NAME] [--help]."""
    engine = matrix.environment(session, emulate=True)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--gpu", default="mi300x")
    options, rest = parser.parse_known_args(session.posargs)
    engine.run("uv", "pip", "install", "--quiet", f"--python={engine.python}", *group("vllm-tests"))
    command = ["python", "-m", "testbed.vllm_tests.run", *rest]
    engine.run("interpreted-vllm", "run", f"--gpu={options.gpu}", "--", *command, env=WITH_TESTBED)


def llama_server(session: nox.Session) -> str:
    prefix = session.cache_dir.resolve() / "llama.cpp"
    server = os.environ.get("LLAMA_SERVER")
    if not server:
        installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if installer is None:
            session.error("install micromamba or conda, or set LLAMA_SERVER to a llama-server")
        action = "install" if (prefix / "conda-meta").is_dir() else "create"
        channel = ("--override-channels", "--channel=conda-forge")
        session.run(
            installer, action, "--yes", "--quiet", f"--prefix={prefix}", *channel, LLAMA_CPP
        )
    return server or str(prefix / "bin" / "llama-server")


@nox.session(default=False, python=False, name="llama-cpp")
def llama_cpp(session: nox.Session) -> None:
    """Run spec-decode-checks on llama.cpp's server: conda-forge's, or the one in LLAMA_SERVER."""
    engine, server = matrix.environment(session, emulate=True), llama_server(session)
    engine.run("pytest", "tests/llama_cpp_live.py", *session.posargs, env={"LLAMA_SERVER": server})


@nox.session(default=False)
def sglang(session: nox.Session) -> None:
    """Run spec-decode-checks on a real SGLang server, on the CPU."""
    # uv does not read pip's variable, where a machine may keep its CPU build of torch.
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    pins = ["--no-deps", "--requirement=ci/requirements/sglang.txt"]
    session.install(*pins, *(links or ["--torch-backend=cpu"]), env={"UV_COMPILE_BYTECODE": "1"})
    session.install(*WORKSPACE)
    session.run("pytest", "tests/sglang_live.py", *session.posargs)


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


@nox.session(default=False, name="oldest-pytest")
def oldest_pytest(session: nox.Session) -> None:
    """Test what uses pytest's internals on its oldest supported release. Lanes have the newest."""
    [requirement] = [tool for tool in group("test") if tool.startswith("pytest>=")]
    session.install(*WORKSPACE, requirement.replace(">=", "=="), env={"UV_COMPILE_BYTECODE": "1"})
    # A forkserver uses all the internals that spawn does, in a fraction of the time.
    session.run(*ENGINE_FREE, "-k", "not spawn", *ON_PYTESTS_INTERNALS, *session.posargs)


@nox.session(default=False)
def suites(session: nox.Session) -> None:
    """Run real projects' tests plain and isolated, or those of the projects named after --."""
    plugins = ["--editable=packages/accelerator-matrix", "pytest-randomly"]
    session.install("pip", *plugins, env={"UV_COMPILE_BYTECODE": "1"})
    session.run("python", "ci/suites.py", *session.posargs)


@nox.session(default=False, python=[PYTHONS[0], PYTHONS[-1]])
def dist(session: nox.Session) -> None:
    """Build each package, or those named after --, then check, install and test it alone."""
    session.install("--upgrade", "pip", "twine>=6.1", "uv")
    session.run("python", "ci/dist.py", *session.posargs)


@nox.session(default=False, python=False)
def contract(session: nox.Session) -> None:
    """Check determinism-kwargs' settings against the newest official release of vLLM."""
    engine = matrix.environment(session, emulate=True)
    newest = overlay(session, engine, "contract")
    engine.run("uv", "pip", "list", f"--python={engine.python}", f"--target={newest}")
    command = ["pytest", "tests/test_determinism_contract.py", *session.posargs]
    engine.run(
        "interpreted-vllm", "run", "--any-version", "--", "env", f"PYTHONPATH={newest}", *command
    )


@nox.session(default=False, python=False)
def demo(session: nox.Session) -> None:
    """Check a branch, a test that fails on ROCm alone, and speculation, on official vLLM."""
    engine = matrix.environment(session, emulate=True)
    engine.run("python", "demo/demo.py", *session.posargs, env=WITH_TESTBED)


@nox.session(default=False, python=False)
def faults(session: nox.Session) -> None:
    """Plant each fault of the catalogue in real vLLM, on an emulated GPU."""
    engine = matrix.environment(session, emulate=True)
    command = ["python", "-m", "testbed.catalogue", *session.posargs]
    engine.run("interpreted-vllm", "run", "--gpus=2", "--", *command, env=WITH_TESTBED)


@nox.session(default=False, python=False)
def twins(session: nox.Session) -> None:
    """Compare vLLM with transformers on a twin of each model type, or of those given after --."""
    engine = matrix.environment(session, emulate=True)
    command = ["python", "-m", "testbed.every_twin", *session.posargs]
    engine.run("interpreted-vllm", "run", "--gpu=mi300x", "--", *command, env=WITH_TESTBED)


def vllm_releases(session: nox.Session, engine: Environment) -> dict[str, str]:
    for release in RELEASES:
        overlay(session, engine, f"vllm/{release}", f"vllm=={release}", *DROPPED_BY_VLLM)
    return {"VLLM_OVERLAYS": str(session.cache_dir.resolve() / "vllm")}


@nox.session(default=False, python=False)
def bugs(session: nox.Session) -> None:
    """Run the script of each open bug, or of each that vLLM fixed: -- [fixed] [WORD...]."""
    engine = matrix.environment(session, emulate=True)
    env = vllm_releases(session, engine) if session.posargs[:1] == ["fixed"] else {}
    command = ["python", "ci/bugs.py", *session.posargs]
    engine.run("interpreted-vllm", "run", "--gpu=mi300x", "--gpus=2", "--", *command, env=env)


@nox.session(default=False, python=False)
def recall(session: nox.Session) -> None:
    """Look for the bugs that vLLM fixed, on the releases that had them: -- [WORD...]."""
    engine = matrix.environment(session, emulate=True)
    engine.run("python", "ci/recall.py", *session.posargs, env=vllm_releases(session, engine))


@nox.session(default=False, python=False)
def bench(session: nox.Session) -> None:
    """Run every benchmark, or the topics named after --."""
    engine = matrix.environment(session, emulate=True)
    topics = sorted(
        path.stem.removeprefix("bench_") for path in Path("benchmarks").glob("bench_*.py")
    )
    if unknown := set(session.posargs) - set(topics):
        session.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(topics)}")
    failed, paths = [], (WITH_TESTBED["PYTHONPATH"], overlay(session, engine, "bench"))
    env = {"PYTHONPATH": os.pathsep.join(paths)}
    for topic in session.posargs or topics:
        try:
            engine.run("python", f"benchmarks/bench_{topic}.py", env=env)
        except nox.command.CommandFailed:
            failed.append(topic)
    if failed:
        session.error(f"could not measure {', '.join(failed)}")
