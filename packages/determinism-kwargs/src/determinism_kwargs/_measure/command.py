"""Run the user's command once, under settings of our choice."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .. import _override
from .._process_tree import ProcessTree
from .._profile import Setting
from .investigation import ExperimentError
from .minimize import Outcome
from .processes import describe_exit, tail

_GRACE_SECONDS = 10  # For the command's own clean-up after Ctrl-C.


def run_command(
    command: Sequence[str], settings: Sequence[Setting], *, timeout: float | None
) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="determinism-kwargs-") as scratch:
        folder = Path(scratch)
        env = {**os.environ, **_override.offer(folder, settings)}
        with (folder / "log").open("wb") as log:
            try:
                tree = ProcessTree(command, env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            except OSError as error:
                raise ExperimentError(
                    f"Cannot run {command[0]!r}: {error.strerror}. Check the command after `--`."
                ) from None
        try:
            status = tree.leader.wait(timeout)
            failure = describe_exit(status) if status else None
        except subprocess.TimeoutExpired:
            failure = f"was still running after {timeout:g} s"
        finally:
            tree.end(grace=_GRACE_SECONDS)
        return Outcome(failure, _override.was_asked(folder), tail(folder / "log", lines=1000))
