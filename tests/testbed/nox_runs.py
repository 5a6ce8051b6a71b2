"""Run another project's lanes from within a test, in the environment at hand."""

import os
import subprocess
import sys
from pathlib import Path

# What the surrounding lane set for itself.
OUTER_RUN = (
    "PYTEST_",
    "NOX",
    "DETERMINISM_KWARGS_",
    "VLLM_WORKER_MULTIPROC_METHOD",
    "INTERPRETED_",
)


def as_this_lane() -> str:
    """The option that gives another project's lane the devices of this one."""
    return "--emulate" if os.environ.get("INTERPRETED_VLLM") else "--policy-only"


def run_nox(project: Path, *arguments: str, **env: str) -> subprocess.CompletedProcess[str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(OUTER_RUN)}
    current = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "ACCELERATOR_MATRIX_VLLM": "current",
        "PYTEST_XDIST_AUTO_NUM_WORKERS": "1",
    }
    return subprocess.run(
        [sys.executable, "-m", "nox", *arguments],
        cwd=project,
        env=inherited | current | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
