"""The working tree as a git URL, so that installs from git also cover uncommitted changes."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOT_SOURCE = shutil.ignore_patterns("__pycache__", ".*", "dist")


def snapshot_packages(folder: Path) -> str:
    """Commit a copy of packages/ to a new repository in `folder`, and return its URL."""
    shutil.copytree(ROOT / "packages", folder / "packages", ignore=NOT_SOURCE)
    settings = ["user.name=snapshot", "user.email=snapshot@invalid", "commit.gpgsign=false"]
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return folder.as_uri()
