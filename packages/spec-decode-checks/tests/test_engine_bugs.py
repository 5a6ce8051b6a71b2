"""A fault on both sides is reported as the engine's, and apart from the verdict."""

import json
import subprocess
import sys
from pathlib import Path

from in_process import ids, rewriting, speculating
from msgspec.structs import replace

from spec_decode_checks import Report


def test_a_crash_on_both_sides_is_shrunk_to_a_script(cli, toy_arguments):
    arguments = [*toy_arguments(model="toy-without-bad-words"), "--only", "greedy,bad-words"]
    files = ["--json", "r.json", "--html", "r.html", "--junit", "r.xml", "--reproducers", "."]
    status, output, _ = cli("run", *arguments, "--quick", *files)
    report = Report.read_json("r.json")
    [bug] = report.engine_bugs
    assert (status, report.findings, bug.needs) == (3, [], ["bad_words"])
    for text in (output, Path("r.html").read_text()):
        assert "Bugs of the engine" in text
    assert f"engine-bug: {bug.id}" in Path("r.xml").read_text()
    assert subprocess.run([sys.executable, bug.reproducer], capture_output=True).returncode == 1


def test_a_broken_invariant_on_both_sides_leaves_the_verdict_lossless():
    late = rewriting(lambda request, a: replace(a, text="?") if request.stop_token_ids else a)
    report = speculating(late, late, ["greedy", "stop-tokens"])
    report.assert_lossless()
    assert [(bug.kind, bug.needs) for bug in report.engine_bugs] == [
        ("wrong text", ["stop_token_ids"])
    ]


def test_it_does_not_explain_a_fault_of_the_change():
    late = rewriting(lambda request, a: replace(a, text="?") if request.stop_token_ids else a)
    report = speculating(late, late, ["stop-tokens"], fault="stop-inside-block")
    assert (report.verdict, bool(report.engine_bugs)) == ("broken", True)
    assert all(name.startswith("wrong-ending") for name in ids(report))


def test_a_report_without_any_has_no_such_key(cli, toy_arguments):
    assert cli("run", *toy_arguments(), "--only=greedy", "--quick", "--json=r.json")[0] == 0
    assert "engine_bugs" not in json.loads(Path("r.json").read_text())
