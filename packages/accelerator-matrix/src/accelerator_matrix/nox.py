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

from accelerator_matrix._devices import DeviceQueryError, absence, detect_accelerator, emulated_gpu
from accelerator_matrix._lanes import ACCELERATORS, Lane, require_choice
from accelerator_matrix._matrix import LaneError, engine_tests, environments, outcomes
from accelerator_matrix._matrix.builds import Builds, builds_of
from accelerator_matrix._matrix.environments import Environment
from accelerator_matrix._matrix.options import VLLM_VARIABLE, Options, parse_options
from accelerator_matrix._matrix.recipes import INTERPRETED, recipe_for, recipe_without_vllm
from accelerator_matrix._matrix.selection import LANE_METHODS, label_of, select_lanes
from accelerator_matrix._vendors.emulated import GPUS

__all__ = ["Environment", "Matrix"]


class Matrix:
    """A repository's lanes and the environments that they share.

    `install` holds `uv pip install` arguments for the project and its test tools, which include
    accelerator-matrix and pytest-xdist, and interpreted-vllm for emulated lanes. `requirements` is
    a folder whose `cpu.txt`, `cuda.txt`, `rocm.txt`, `xpu.txt` and `interpreted.txt` replace the
    official release of vLLM. JUnit files go into `reports`. With `vllm=False`, a lane neither
    installs nor checks vLLM and torch.
    """

    def __init__(
        self,
        *,
        install: Sequence[str | os.PathLike[str]],
        requirements: str | os.PathLike[str] | None = None,
        reports: str | os.PathLike[str] = "reports",
        vllm: bool = True,
    ) -> None:
        if not isinstance(vllm, bool):
            raise TypeError(f"vllm={vllm!r} is not True or False; choose a release with --vllm")
        if isinstance(install, str):
            raise TypeError(f"install is a list of arguments; write {install.split()!r}")
        if requirements is not None and not Path(requirements).is_dir():
            raise ValueError(f"requirements={requirements!r} is not a folder beside the noxfile")
        self._install = [os.fspath(argument) for argument in install]
        self._requirements = Path(requirements) if requirements is not None else None
        self._reports = Path(reports).absolute()
        self._has_vllm = vllm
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

        The default is that of the hardware at hand. With `emulate`, commands see an emulated GPU
        of that accelerator: ROCm's, if none or the CPU is named. `--vllm`, `--emulate` and
        `--policy-only` are obeyed, and taken out of `session.posargs`.
        """
        if accelerator is not None:
            require_choice("accelerator", accelerator, ACCELERATORS)
        with _reported(session):
            options = parse_options(session.posargs)
            session.posargs[:] = options.rest
            emulate = emulate or options.emulate
            if emulate and self._can_emulate_a_gpu(options):
                return self._prepare(
                    session, options, gpu=GPUS.get(accelerator or "", GPUS["rocm"])
                )
            if accelerator is None or ((emulate or options.policy_only) and absence(accelerator)):
                accelerator = detect_accelerator()
            return self._prepare(session, options, hardware=accelerator)

    def _can_emulate_a_gpu(self, options: Options) -> bool:
        return self._has_vllm and not options.policy_only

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
        wants_gpu = options.emulate and self._can_emulate_a_gpu(options)
        gpu = GPUS.get(lane.accelerator) if wants_gpu else None
        asked = options.emulate or options.policy_only
        lane = replace(lane, emulated=bool(gpu or (missing and asked)))
        label = label_of(lane)
        self._attempted[label] = None
        if missing and not lane.emulated:
            raise LaneError(
                f"{missing}. To run the lane without that hardware, "
                f"run `nox -s {lane.name} -- --emulate`"
            )
        hardware = detect_accelerator() if lane.emulated else lane.accelerator
        if gpu:
            session.warn(f"{lane.name} runs on an emulated {gpu}")
        elif lane.emulated:
            session.warn(f"{lane.name} has only its policy, on {hardware}: {missing}")
        elif asked:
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
        environment = self._prepare(session, options, hardware=hardware, gpu=gpu)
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
        self,
        session: nox.Session,
        options: Options,
        *,
        hardware: str = "cpu",
        gpu: str | None = None,
    ) -> Environment:
        """The environment for that emulated GPU, or else for that hardware."""
        if not gpu and (outer := emulated_gpu()):
            raise LaneError(
                f"nox itself runs on an emulated {outer.name}, which would pass for real hardware. "
                "Start it without `interpreted-vllm run`, and add --emulate after --"
            )
        if options.vllm == "current" or _nox_setting(session, "force_venv_backend") == "none":
            python = environments.current_python()
            install = shlex.join(["uv", "pip", "install", "--python", str(python), *self._install])
            tools_remedy = f"Nothing is installed into your environment for you; run: {install}"
        else:
            target = INTERPRETED if gpu else hardware
            python = self._install_environment(session, target, options.vllm)
            tools_remedy = "Add what is missing to the requirements that Matrix(install=...) names"

        builds = builds_of(python)
        if gpu:
            _require_the_emulator(builds, python)
        elif self._has_vllm and (mismatch := builds.mismatch(hardware)):
            other = ", or run a GPU lane with --emulate" if builds.can_emulate else ""
            raise LaneError(f"{mismatch} in {python}. Choose a {hardware} build with --vllm{other}")
        if builds.missing_tools:
            raise LaneError(f"{python} lacks {' and '.join(builds.missing_tools)}. {tools_remedy}")
        session.log(str(builds))
        return Environment(session, python, _gpu=gpu)

    def _install_environment(
        self, session: nox.Session, accelerator: str, source: str | None
    ) -> Path:
        name = f"engine-{accelerator}"
        if source is not None and not self._has_vllm:
            raise LaneError(
                f"--vllm {source} has no effect on a Matrix with vllm=False. Leave out the option "
                f"and {VLLM_VARIABLE}, or give 'current' for the active environment"
            )
        if source is not None:
            # nox has changed to the noxfile's folder; the user's path starts where they stood.
            if os.path.exists(path := Path(session.invoked_from, source)):  # noqa: PTH110
                source = str(path.resolve())
            name += f"-{hashlib.sha256(source.encode()).hexdigest()[:8]}"
        if self._has_vllm:
            recipe = recipe_for(accelerator, source, self._requirements)
        else:
            recipe = recipe_without_vllm(accelerator, self._requirements)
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


def _require_the_emulator(builds: Builds, python: Path) -> None:
    if not builds.has_interpreter:
        raise LaneError(
            f"an emulated GPU needs interpreted-vllm, which {python} lacks. Add it to what "
            "Matrix(install=...) names or, with --vllm current, install it there. For the lane's "
            "policy on the hardware at hand, use --policy-only"
        )
    if not builds.can_emulate:
        raise LaneError(
            f"an emulated GPU needs PyPI's build of vLLM, and {python} has "
            f"{builds.vllm or 'none'}. Choose that build with --vllm, or use --policy-only"
        )


@contextmanager
def _reported(session: nox.Session) -> Iterator[None]:
    try:
        yield
    except (LaneError, DeviceQueryError) as error:
        session.error(str(error))


def _nox_setting(session: nox.Session, name: str) -> object:
    """nox does not show `--envdir`, `--no-venv` or `--reuse-venv` to a session without a venv."""
    config = getattr(getattr(session, "_runner", None), "global_config", None)
    return getattr(config, name, None)
