"""What spec-decode-checks finds on the last release that had each fix of bugs/fixes.tsv.

It is told the twin and the drafter, and nothing else. A finding can be one of those bugs only if
its script fails there and no longer on the next release. Which one it is takes reading.
"""

import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bugs import RELEASES, chosen_fixes, on_release

EXPLORED_MINUTES, ENGINES = 15, 2
REPORTS = Path("reports/recall")


class Hints(NamedTuple):
    last_broken: str
    gpu: str
    gpus: str
    twin: str  # the arguments of `interpreted-vllm tiny`
    drafter: str

    @property
    def name(self) -> str:
        return "_".join(" ".join(self).replace("--", "").split())


def sides(hints: Hints) -> list[str]:
    command = ["interpreted-vllm", "tiny", *hints.twin.split()]
    twin = subprocess.check_output(command, text=True).strip()
    config: dict[str, object] = {"method": hints.drafter, "num_speculative_tokens": 3}
    if Path(twin, hints.drafter).is_dir():
        config["model"] = f"{twin}/{hints.drafter}"
    adapter = ["--lora", f"{twin}/lora"] if "--lora" in hints.twin else []
    return [twin, "--speculative-config", json.dumps(config), *adapter]


def ended_findings(hints: Hints) -> list[str]:
    """A command whose report is there already is not run again."""
    folder, broken = REPORTS / hints.name, RELEASES.index(hints.last_broken)
    old, new = (on_release(r, hints.gpu, hints.gpus) for r in RELEASES[broken : broken + 2])
    folder.mkdir(parents=True, exist_ok=True)
    for verb, *own in (["run"], ["explore", f"--minutes={EXPLORED_MINUTES}"]):
        if not (report := folder / f"{verb}.json").exists():
            files = [f"--json={report}", f"--reproducers={folder}", f"--log={folder}/{verb}.log"]
            command = [*old, "spec-decode-checks", verb, *sides(hints), *own, *files]
            with (folder / f"{verb}.txt").open("wb") as output:
                subprocess.run(command, stdout=output, stderr=subprocess.STDOUT)
        if not report.exists():
            sys.exit(f"`{verb}` gave no report: see {folder}/{verb}.txt")

    def fails(script: Path, release: list[str]) -> bool:
        done = subprocess.run([*release, sys.executable, script], capture_output=True)
        return done.returncode == 1

    def is_ended(script: Path) -> bool:
        """One that explores again is slow, and is counted so that the bound holds."""
        if "def run_the_checks_again" in script.read_text("utf-8"):
            return True
        return not fails(script, new) and fails(script, old)

    if not (ended := folder / "ended.txt").exists():
        names = [script.stem for script in sorted(folder.glob("*.py")) if is_ended(script)]
        ended.write_text("\n".join(names), "utf-8")
    return ended.read_text("utf-8").split()


def main(*words: str) -> None:
    groups = defaultdict(list)
    for fix in chosen_fixes(*words):
        given = fix | {"drafter": fix["drafter"] or "ngram"}
        groups[Hints(*(given[name] for name in Hints._fields))].append(fix["script"])
    print("| Hints | Fixed bugs | Findings that the next release ends |\n|---|---|---|")
    most = 0
    with ThreadPoolExecutor(ENGINES) as pool:
        for hints, ended in zip(groups, pool.map(ended_findings, groups), strict=True):
            most += min(len(ended), len(groups[hints]))
            print(f"| {hints.name} | {', '.join(groups[hints])} | {', '.join(ended)} |", flush=True)
    print(f"\nAt most {most} of {sum(map(len, groups.values()))} were found.")


if __name__ == "__main__":
    main(*sys.argv[1:])
