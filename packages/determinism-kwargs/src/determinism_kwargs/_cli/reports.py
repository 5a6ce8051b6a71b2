"""Print a search's report, finished or not."""

from collections.abc import Mapping
from typing import Any

from .terminal import NO_VALUE, figure, print_table

_SOURCE_TITLES = {
    "repeats": "Repeats",
    "boots": "Fresh boots",
    "batch": "Batch composition",
    "chunking": "Prefill chunking",
    "prefix_cache": "Prefix-cache hits",
}


def print_probe(report: Mapping[str, Any]) -> None:
    if trials := report["trials"]:
        chosen = {*report["kwargs"], *report["env"]}
        columns = {"Gap without settings": trials[0]}
        if chosen:
            columns["With those found"] = next(t for t in trials if set(t["settings"]) == chosen)
        elif report["status"] == "nothing-suffices":
            columns["With all candidates"] = max(trials, key=lambda t: len(t["settings"]))
        rows = [
            (title, *(_gap(trial, source) for trial in columns.values()))
            for source, title in _SOURCE_TITLES.items()
        ]
        print_table(("Source of variance", *columns), rows)
        print_table(
            ("Setting", "Verdict", "Gap before", "Gap after", "Throughput"),
            [
                (
                    *_verdict(s),
                    figure(s["gap_before"]),
                    figure(s["gap_after"]),
                    f"x{s['throughput_ratio']:.2f}" if s["throughput_ratio"] else NO_VALUE,
                )
                for s in report["settings"]
            ],
        )
        for setting in report["settings"]:
            if setting["note"]:
                print(f"{setting['name']}: {setting['note']}")
    print(report["summary"])


def print_minimize(report: Mapping[str, Any]) -> None:
    if trials := [trial for trial in report["trials"] if trial["runs"]]:
        rows = [
            (", ".join(t["settings"]) or "no settings", str(t["runs"]), str(t["failures"]))
            for t in trials
        ]
        print_table(("Tried", "Runs", "Failures"), rows)
        print_table(("Setting", "Verdict"), map(_verdict, report["settings"]))
    print(report["summary"])


def _verdict(setting: Mapping[str, Any]) -> tuple[str, str]:
    return f"{setting['name']}={setting['value']}", setting["verdict"]


def _gap(trial: Mapping[str, Any], source: str) -> str:
    remarks = [trial["notes"][source]] if source in trial["notes"] else []
    if diverged := trial["diverged"].get(source):
        remarks.append(f"other tokens in {diverged} of the completions")
    return figure(trial["gaps"][source]) + (f" ({'; '.join(remarks)})" if remarks else "")
