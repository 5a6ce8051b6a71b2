"""The lanes as nox sessions, for any repository's noxfile.

from accelerator_matrix.nox import Matrix

Matrix(install=["-e", ".", "--group", "test"]).add_sessions()
"""

import atexit
import hashlib
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nox

from accelerator_matrix._devices import absence, detect_accelerator
from accelerator_matrix._lanes import ACCELERATORS, Lane, require_choice
from accelerator_matrix._matrix import LaneError, engine_tests, environments, outcomes
from accelerator_matrix._matrix.builds import builds_of
from accelerator_matrix._matrix.environments import Environment
from accelerator_matrix._matrix.options import Options, parse_options
from accelerator_matrix._matrix.recipes import INTERPRETED, recipe_for
from accelerator_matrix._matrix.selection import LANE_METHODS, label_of, select_lanes

__all__ = ["Environment", "Matrix"]


class Matrix:
    """A repository's lanes and the environments that they share.

    `install` holds `uv pip install` arguments for the project and its test tools, which include
    accelerator-matrix and pytest-xdist. `requirements` is a folder whose `cpu.txt`, `cuda.txt`,
    `rocm.txt` and `xpu.txt` replace the official release of vLLM. With an `interpreted.txt` there,
    emulation on a CPU runs that vLLM under interpreted-vllm. JUnit files go into `reports`.
    """

    def __init__(
        self,
        *,
        install: Sequence[str | os.PathLike[str]],
        requirements: str | os.PathLike[str] | None = None,
        reports: str | os.PathLike[str] = "reports",
    ) -> None:
        if isinstance(install, str):
            raise TypeError(f"install is a list of arguments; write {install.split()!r}")
        if requirements is not None and not Path(requirements).is_dir():
            raise ValueError(f"requirements={requirements!r} is not a folder beside the noxfile")
        self._install = [os.fspath(argument) for argument in install]
        self._requirements = Path(requirements) if requirements is not None else None
        self._reports = Path(reports).absolute()
        self._rebuilt: set[Path] = set()
        self._attempted: dict[str, Path | None] = {}

    def add_sessions(
        self,
        *,
        accelerators: Sequence[str] = ACCELERATORS,
        start_methods: Sequence[str] = LANE_METHODS,
    ) -> None:
        """Add a session for each lane, and `summary`. Bare `nox` runs those with hardware here."""
        for lane in select_lanes(accelerators, start_methods):
            self._add_lane(lane)

        @nox.session(python=False, default=False)
        def summary(session: nox.Session) -> None:
            """Print lanes against outcomes, from the JUnit files of earlier runs."""
            paths = [Path(path) for path in session.posargs] or sorted(self._reports.glob("*.xml"))
            if not paths:
                session.error(f"no JUnit files in {self._reports}; run a lane first")
            with _reported(session):
                print(outcomes.format_table(outcomes.read_reports(paths)), flush=True)
                if complaints := outcomes.lanes_that_skipped(paths):
                    raise LaneError("\n".join(complaints))

        atexit.register(self._print_outcomes)

    def environment(
        self, session: nox.Session, *, accelerator: str | None = None, emulate: bool = False
    ) -> Environment:
        """The lanes' environment, for a session of your own.

        The default is that of the hardware at hand; with `emulate`, that of an emulated lane.
        `--vllm` and `--emulate` are obeyed, and taken out of `session.posargs`.
        """
        if accelerator is not None:
            require_choice("accelerator", accelerator, ACCELERATORS)
        with _reported(session):
            options = parse_options(session.posargs)
            session.posargs[:] = options.rest
            hardware = accelerator or detect_accelerator()
            return self._prepare(session, hardware, options, emulate or options.emulate)

    def _add_lane(self, lane: Lane) -> None:
        def run(session: nox.Session) -> None:
            with _reported(session):
                self._run_lane(session, lane)

        missing = absence(lane.accelerator)
        run.__doc__ = (
            f"Run the tests on {lane.accelerator}, starting processes by {lane.start_method}."
        )
        nox.session(name=lane.name, python=False, default=not missing, tags=[lane.accelerator])(run)

    def _run_lane(self, session: nox.Session, lane: Lane) -> None:
        options = parse_options(session.posargs)
        missing = absence(lane.accelerator)
        lane = replace(lane, emulated=bool(missing and options.emulate))
        label = label_of(lane)
        self._attempted[label] = None
        if missing and not lane.emulated:
            raise LaneError(
                f"{missing}. To apply {lane.accelerator}'s policy to the hardware at hand, "
                f"run `nox -s {lane.name} -- --emulate`"
            )
        hardware = detect_accelerator() if lane.emulated else lane.accelerator
        if lane.emulated:
            session.warn(f"{lane.name} is emulated on {hardware}: {missing}")
        elif options.emulate:
            session.log(f"{lane.accelerator} is present, so {lane.name} is not emulated")

        arguments = [f"--accelerator={lane.accelerator}", f"--start-method={lane.start_method}"]
        arguments += ["--emulate"] if lane.emulated else []
        report = self._reports / f"{label}.xml"
        if shard := options.shard:
            report = report.with_stem(f"{label}-{shard.number}-of-{shard.total}")
            plugin = "accelerator_matrix._matrix.shards"
            arguments += ["-p", plugin, f"--lane-shard={shard.number}/{shard.total}"]
        arguments += [f"--junitxml={report}", "-o", f"junit_suite_name={label}"]
        # xdist deals neighbouring tests in chunks, which would give one worker every engine test.
        arguments += ["--numprocesses=auto", "--maxschedchunk=1"]

        self._forget_reports(label, report, options)
        self._attempted[label] = report
        environment = self._prepare(session, hardware, options, lane.emulated)
        part = engine_tests.SHARD if shard and shard.total > 1 else engine_tests.WHOLE
        env = {engine_tests.LANE_VARIABLE: part}
        environment.run("python", "-m", "pytest", *arguments, *options.rest, env=env)

    def _forget_reports(self, label: str, report: Path, options: Options) -> None:
        """Remove what this run supersedes, so that `summary` never mixes in a stale outcome."""
        report.unlink(missing_ok=True)
        (self._reports / f"{label}.xml").unlink(missing_ok=True)
        for path in self._reports.glob(f"{label}-[0-9]*-of-*.xml"):
            if not (options.shard and path.stem.endswith(f"-of-{options.shard.total}")):
                path.unlink(missing_ok=True)

    def _prepare(
        self, session: nox.Session, accelerator: str, options: Options, emulated: bool
    ) -> Environment:
        may_interpret = emulated and accelerator == "cpu"
        if options.vllm == "current" or _nox_setting(session, "force_venv_backend") == "none":
            python = environments.current_python()
            install = shlex.join(["uv", "pip", "install", "--python", str(python), *self._install])
            tools_remedy = f"Nothing is installed into your environment for you; run: {install}"
        else:
            has_pins = self._requirements and (self._requirements / f"{INTERPRETED}.txt").exists()
            target = INTERPRETED if may_interpret and has_pins else accelerator
            python = self._install_environment(session, target, options.vllm)
            tools_remedy = "Add what is missing to the requirements that Matrix(install=...) names"

        builds = builds_of(python)
        interpreted = may_interpret and builds.can_interpret
        if not interpreted and (mismatch := builds.mismatch(accelerator)):
            remedy = f"Choose a {accelerator} build with --vllm"
            remedy += ", or install interpreted-vllm beside PyPI's" if may_interpret else ""
            raise LaneError(f"{mismatch} in {python}. {remedy}")
        if builds.missing_tools:
            raise LaneError(f"{python} lacks {' and '.join(builds.missing_tools)}. {tools_remedy}")
        session.log(str(builds))
        if interpreted:
            session.warn(f"{builds.vllm} runs its GPU model runner on the CPU, by interpreted-vllm")
        return Environment(session, python, _interpreted=interpreted)

    def _install_environment(
        self, session: nox.Session, accelerator: str, source: str | None
    ) -> Path:
        name = f"engine-{accelerator}"
        if source is not None:
            # nox has changed to the noxfile's folder; the user's path starts where they stood.
            if os.path.exists(path := Path(session.invoked_from, source)):  # noqa: PTH110
                source = str(path.resolve())
            name += f"-{hashlib.sha256(source.encode()).hexdigest()[:8]}"
        recipe = recipe_for(accelerator, source, self._requirements)
        folder = Path(str(_nox_setting(session, "envdir") or ".nox"), name).absolute()
        fresh = _nox_setting(session, "reuse_venv") == "never" and folder not in self._rebuilt
        self._rebuilt.add(folder)
        return environments.install(session, folder, recipe, self._install, fresh=fresh)

    def _print_outcomes(self) -> None:
        # nox has no hook for the end of a run, and `session.notify` is lost after a failure.
        written = [path for path in self._attempted.values() if path and path.exists()]
        if written and len(self._attempted) > 1:
            try:
                results = dict.fromkeys(self._attempted) | outcomes.read_reports(written)
            except LaneError as error:
                print(f"\nNo table of outcomes: {error}")
            else:
                print(f"\n{outcomes.format_table(results)}")


@contextmanager
def _reported(session: nox.Session) -> Iterator[None]:
    try:
        yield
    except LaneError as error:
        session.error(str(error))


def _nox_setting(session: nox.Session, name: str) -> object:
    """nox does not show `--envdir`, `--no-venv` or `--reuse-venv` to a session without a venv."""
    config = getattr(getattr(session, "_runner", None), "global_config", None)
    return getattr(config, name, None)
