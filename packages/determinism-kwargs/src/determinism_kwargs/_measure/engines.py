"""Boot engines one at a time, each in a process of its own."""

import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, cast

from .._process_tree import ProcessTree
from . import host
from .investigation import ExperimentError
from .processes import describe_exit, tail
from .workload import Observation


class Engines:
    """Most of a boot is the import of vLLM, so boots fork from hosts that have done it.

    vLLM reads some variables as it is imported, so each environment has hosts of its own. A
    second boot comes from a second host: forks of one share its hash seed and memory layout,
    which would hide some of the variance between boots.
    """

    def __init__(self, *, fork: bool = True, timeout: float | None = None) -> None:
        self._fork = fork
        self._timeout = timeout
        self._hosts: dict[tuple[frozenset[tuple[str, str]], bool], _Host] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="determinism-kwargs-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        while self._hosts:
            self._hosts.popitem()[1].close()
        self._scratch.cleanup()

    def boot(
        self, engine_kwargs: Mapping[str, Any], env: Mapping[str, str], *, second: bool
    ) -> Observation:
        """A first boot runs the whole workload; a second one only repeats the reference run."""
        key = (frozenset(env.items()), second)
        for other in [k for k in self._hosts if k[0] and k[0] != key[0]]:  # Each holds a gigabyte.
            self._hosts.pop(other).close()
        folder = Path(tempfile.mkdtemp(dir=self._scratch.name))
        job = {"engine_kwargs": engine_kwargs, "reference_only": second}
        (folder / host.JOB).write_text(json.dumps(job))
        if key not in self._hosts:
            self._hosts[key] = _Host(env, folder / "host.log", preload=self._fork)
        problem = self._hosts[key].run(folder, self._timeout)
        if problem or not self._fork:
            spent = self._hosts.pop(key)
            spent.close()
            if problem:
                output = tail(folder / host.LOG) or tail(spent.log)
                raise ExperimentError(f"the engine {problem}. Its last output:\n{output}")
        return cast(Observation, json.loads((folder / host.OBSERVATION).read_bytes()))


class _Host:
    def __init__(self, env: Mapping[str, str], log: Path, *, preload: bool) -> None:
        self.log = log
        with log.open("wb") as output:
            self._tree = ProcessTree(
                [sys.executable, "-P", "-m", host.__name__, *([host.PRELOAD] if preload else [])],
                # With the scheduler in the same process, the workload decides each batch.
                env={**os.environ, **env, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
            )
        self._process = self._tree.leader
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._jobs, self._answers = self._process.stdin, self._process.stdout

    def run(self, folder: Path, timeout: float | None) -> str | None:
        """Return what went wrong, if anything did."""
        with suppress(BrokenPipeError):  # The missing answer reports it.
            self._jobs.write(f"{json.dumps(str(folder))}\n".encode())
        if not select.select([self._answers], [], [], timeout)[0]:
            return f"was still busy after {timeout:g} s (see --timeout)"
        status = int(self._answers.readline() or self._process.wait())
        return (
            None if status == 0 and (folder / host.OBSERVATION).exists() else describe_exit(status)
        )

    def close(self) -> None:
        self._tree.end()
        self._jobs.close()
        self._answers.close()
