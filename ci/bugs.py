"""Run the scripts in bugs/ that need no server. Each must show its bug, and not merely fail.

After the word `fixed`, run those of bugs/fixes.tsv: each must show its bug on the last broken
release, and pass on the next. VLLM_OVERLAYS names a folder that has one for each release.
"""

import csv
import os
import subprocess
import sys
from pathlib import Path

FOLDERS = ("transformers-*", "vllm-*")
RELEASES = ("0.33.0", "0.34.0", "0.35.0", "0.36.0")


def verdict(script: Path, *prefix: str, label: str = "") -> int | None:
    """The script's exit status, if it came as far as saying what it got."""
    done = subprocess.run([*prefix, sys.executable, script], capture_output=True, text=True)
    shown = [line for line in done.stdout.splitlines() if line.startswith(("expected:", "got:"))]
    print(f"{script}{label}", *(shown or done.stderr.splitlines()[-10:]), sep="\n  ", flush=True)
    return done.returncode if len(shown) == 2 else None


def shows_its_fix(fix: dict[str, str]) -> bool:
    script, broken = Path("bugs/fixed", fix["script"]), RELEASES.index(fix["last_broken"])
    emulated = ["interpreted-vllm", "run", f"--gpu={fix['gpu']}", f"--gpus={fix['gpus']}", "--"]
    verdicts = []
    for release in RELEASES[broken : broken + 2]:
        overlay = Path(os.environ["VLLM_OVERLAYS"], release).resolve(strict=True)
        prefix = ["env", f"PYTHONPATH={overlay}", *emulated]
        verdicts.append(verdict(script, *prefix, label=f" on {release}"))
    return verdicts == [1, 0]


def fixed(*words: str) -> str | None:
    with Path("bugs/fixes.tsv").open(encoding="utf-8", newline="") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["script"]]
    fixes = {f"{row['script']} {row['last_broken']} {row['half']}": row for row in rows}
    if unknown := [word for word in words if not any(word in name for name in fixes)]:
        return f"No fix has {unknown[0]!r} in its script's name, its release or its half"
    chosen = [fix for name, fix in fixes.items() if not words or any(w in name for w in words)]
    silent = [fix["script"] for fix in chosen if not shows_its_fix(fix)]
    return f"These did not show their fix: {', '.join(silent)}" if silent else None


def main(*words: str) -> str | None:
    if words[:1] == ("fixed",):
        return fixed(*words[1:])
    scripts = sorted(script for folder in FOLDERS for script in Path("bugs").glob(f"{folder}/*.py"))
    if unknown := [word for word in words if not any(word in str(path) for path in scripts)]:
        return f"No script of {' or '.join(FOLDERS)} has {unknown[0]!r} in its path"
    chosen = [script for script in scripts if not words or any(w in str(script) for w in words)]
    silent = [script.name for script in chosen if verdict(script) != 1]
    return f"These did not show their bug: {', '.join(silent)}" if silent else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
