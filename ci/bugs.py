"""Run the scripts in bugs/ that need no server. Each must show its bug, and not merely fail."""

import subprocess
import sys
from pathlib import Path

FOLDERS = ("transformers-*", "vllm-*")


def shows_its_bug(script: Path) -> bool:
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    shown = [line for line in done.stdout.splitlines() if line.startswith(("expected:", "got:"))]
    print(script, *(shown or done.stderr.splitlines()[-10:]), sep="\n  ", flush=True)
    return done.returncode == 1 and len(shown) == 2


def main(*words: str) -> str | None:
    scripts = sorted(script for folder in FOLDERS for script in Path("bugs").glob(f"{folder}/*.py"))
    if unknown := [word for word in words if not any(word in str(path) for path in scripts)]:
        return f"No script of {' or '.join(FOLDERS)} has {unknown[0]!r} in its path"
    chosen = [script for script in scripts if not words or any(w in str(script) for w in words)]
    silent = [script.name for script in chosen if not shows_its_bug(script)]
    return f"These did not show their bug: {', '.join(silent)}" if silent else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
