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


def on_release(release: str, gpu: str, gpus: str) -> list[str]:
    """What stands before a command. vLLM's cache holds one release at a time."""
    overlay = Path(os.environ["VLLM_OVERLAYS"], release).resolve(strict=True)
    variables = [f"PYTHONPATH={overlay}", f"VLLM_CACHE_ROOT={overlay}/.cache"]
    return ["env", *variables, "interpreted-vllm", "run", f"--gpu={gpu}", f"--gpus={gpus}", "--"]


def shows_its_fix(fix: dict[str, str]) -> bool:
    script, broken = Path("bugs/fixed", fix["script"]), RELEASES.index(fix["last_broken"])
    verdicts = [
        verdict(script, *on_release(release, fix["gpu"], fix["gpus"]), label=f" on {release}")
        for release in RELEASES[broken : broken + 2]
    ]
    return verdicts == [1, 0]


def chosen_fixes(*words: str) -> list[dict[str, str]]:
    with Path("bugs/fixes.tsv").open(encoding="utf-8", newline="") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["script"]]
    fixes = {f"{row['script']} {row['last_broken']} {row['half']}": row for row in rows}
    if unknown := [word for word in words if not any(word in name for name in fixes)]:
        sys.exit(f"No fix has {unknown[0]!r} in its script's name, its release or its half")
    return [fix for name, fix in fixes.items() if not words or any(w in name for w in words)]


def fixed(*words: str) -> str | None:
    silent = [fix["script"] for fix in chosen_fixes(*words) if not shows_its_fix(fix)]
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
