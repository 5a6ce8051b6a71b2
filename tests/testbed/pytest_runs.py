"""Run pytest on generated test files, for the benchmarks of accelerator-matrix."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def run_pytest(folder: Path, *args: str, **env: str) -> str:
    """Run pytest in `folder`, with bytecode caches as users have them. Exit if it fails."""
    environment = os.environ | {"ACCELERATOR_MATRIX_LEDGER": str(folder / "ledger"), **env}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *args],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(f"could not measure: pytest {' '.join(args)}\n{result.stdout}{result.stderr}")
    return result.stdout


def install_beside(folder: Path, *requirements: str) -> str:
    """Install peers into a folder for PYTHONPATH, and leave the environment as it is."""
    uv = shutil.which("uv")
    installer = (
        [uv, "pip", "install", "--python", sys.executable]
        if uv
        else [sys.executable, "-m", "pip", "install"]
    )
    subprocess.run([*installer, "-q", "--no-deps", "--target", folder, *requirements], check=True)
    return str(folder)
