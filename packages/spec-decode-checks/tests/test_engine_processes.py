"""Real child processes: one engine at a time, crashes as findings, and nothing left behind."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from spec_decode_checks import Report, UsageError, check
from spec_decode_checks._engines.host import Host
from spec_decode_checks._model.workload import scaled_timeout


@pytest.fixture
def journal(tmp_path):
    path = tmp_path / "journal"
    path.touch()
    return path


def heed_signals():
    """A shell starts its background jobs with SIGINT ignored, and nohup with SIGHUP."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def run(journal, fault=None, model="toy", **options):
    from toy_engine import ToyEngine

    options = {"only": ["bad-words", "max-tokens"], "quick": True, "shrink_minutes": 0, **options}
    config, kwargs = {"length": 3, "fault": fault}, {"journal": str(journal)}
    return check(model, config, engine_kwargs=kwargs, **{"engine": ToyEngine} | options)


def boots(journal):
    lines = [line.split() for line in journal.read_text().splitlines()]
    return [[int(pid) for pid in pids] for word, *pids in lines if word == "boot"]


def alive(pids):
    processes = [p for p in psutil.process_iter(["status"]) if p.pid in pids]
    return [p.pid for p in processes if p.info["status"] != psutil.STATUS_ZOMBIE]


def survivors(journal):
    return alive([pid for boot in boots(journal) for pid in boot])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_clean_run_forks_twice_and_one_engine_is_gone_before_the_next(journal, monkeypatch):
    fork, alive_at_start, hosts = Host.fork, [], set()

    def watched(host):
        alive_at_start.append(survivors(journal))
        hosts.add(host.tree.leader.pid)
        return fork(host)

    monkeypatch.setattr(Host, "fork", watched)
    run(journal).assert_lossless()
    assert (len(boots(journal)), len(hosts), alive_at_start) == (2, 1, [[], []])
    assert survivors(journal) == alive(hosts) == []
    run(journal, candidate_env={"SOME_SWITCH": "1"}).assert_lossless()
    assert len(hosts) == 3


@pytest.mark.parametrize(
    ("fault", "message", "traceback"),
    [
        ("raise", "IndexError in _misbehave: bad word 7 of 3", "toy_engine.py"),
        ("segfault", "signal 11", "in _misbehave"),
        ("exit", "code 0", "leaving now"),
    ],
)
def test_a_crash_is_a_finding_and_the_run_goes_on(journal, fault, message, traceback):
    report = run(journal, fault)
    [finding] = report.findings
    assert (report.verdict, finding.check, finding.kind) == ("broken", "bad-words", "crash")
    assert message in finding.message
    assert traceback in finding.traceback
    [request] = finding.requests
    assert request.bad_words
    assert [row.status for row in report.checks if row.name == "max-tokens"] == ["passed"]
    assert survivors(journal) == []


def test_a_workers_error_is_the_finding_though_the_engine_only_waits(journal):
    report = run(journal, "raise", engine="worker_engine:WithAWorker", timeout=20)
    assert [f.message for f in report.findings] == ["IndexError in _misbehave: bad word 7 of 3"]
    assert survivors(journal) == []


def test_a_hang_is_a_finding_with_the_stack(journal):
    [finding] = run(journal, "hang", timeout=3).findings
    assert finding.message == "no answer in 3 s"
    assert "in _misbehave" in finding.traceback
    assert survivors(journal) == []


@pytest.mark.parametrize("only", [["bad-words", "max-tokens"], ["bad-words"]])
def test_a_crash_that_needs_no_speculation_is_not_blamed_on_it(journal, only):
    report = run(journal, model="toy-without-bad-words", only=only)
    assert report.verdict == "inconclusive"
    assert "crashes without speculation too" in report.reason


def test_a_candidate_that_cannot_start_is_broken_only_if_the_reference_can(journal):
    [finding] = (report := run(journal, "cannot-start")).findings
    assert "uncovered" not in {row.status for row in report.checks}
    assert (finding.check, finding.message) == ("start", "RuntimeError in __init__: out of toys")
    with pytest.raises(UsageError, match=r"the reference cannot run.*out of toys"):
        run(journal, model="toy-that-cannot-start")


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGHUP, 130), (signal.SIGKILL, -9)],
)
def test_a_signal_ends_the_engine(journal, toy_arguments, request, tmp_path, sent, status):
    arguments = [*toy_arguments("hang", journal=str(journal)), "--only", "bad-words"]
    with subprocess.Popen(
        [sys.executable, "-m", "spec_decode_checks", "run", *arguments, "--log", tmp_path / "log"],
        cwd=request.path.parent,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=heed_signals,
    ) as command:
        wait_until(lambda: "hanging" in journal.read_text())
        command.send_signal(sent)
        assert "Traceback" not in command.communicate()[1]
    assert command.returncode == status
    wait_until(lambda: not survivors(journal))


@pytest.mark.parametrize(
    ("command", "sent"),
    [
        (["run"], signal.SIGINT),
        (["run"], signal.SIGHUP),
        (["explore", "--minutes=9"], signal.SIGTERM),
    ],
)
@pytest.mark.parametrize("boot", [2, 3])
def test_a_signal_saves_what_was_found(
    journal, toy_arguments, request, tmp_path, command, sent, boot
):
    """The reference's boot is the second, and the first for shrinking the third."""
    arguments = [*toy_arguments("rank", journal=str(journal)), "--quick", "--log", tmp_path / "log"]
    files = ["--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml"]
    files += ["--reproducers", tmp_path, "--known", tmp_path / "known", "--update-known"]
    with subprocess.Popen(
        [sys.executable, "-m", "spec_decode_checks", *command, *arguments, *files],
        cwd=request.path.parent,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=heed_signals,
    ) as process:
        wait_until(lambda: len(boots(journal)) >= boot)
        process.send_signal(sent)
        out = process.communicate()[0]
    report = Report.read_json(tmp_path / "r.json")
    assert (process.returncode, report.verdict) == (130, "broken")
    assert [finding.kind for finding in report.findings] == ["wrong rank"]
    assert "interrupted" in out
    assert Path(report.findings[0].reproducer).exists()
    assert "<failure" in (tmp_path / "r.xml").read_text()
    assert not (tmp_path / "known").exists()
    assert survivors(journal) == []


def test_a_long_prompt_or_output_gets_more_time():
    assert (
        scaled_timeout(600, 2000, 64)
        == 600
        < scaled_timeout(600, 10, 1100)
        < scaled_timeout(600, 32768, 16)
    )


def test_a_branch_that_refuses_what_the_reference_takes_is_broken(tmp_path, monkeypatch):
    refusing = """
from spec_decode_checks._model.errors import RefusedArguments
import toy_engine

class ToyEngine(toy_engine.ToyEngine):
    def __init__(self, model, config, **kwargs):
        raise RefusedArguments("no")
"""
    for name, source in {"main": "from toy_engine import ToyEngine", "branch": refusing}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "checked_out.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "main")
    options = {"engine": "checked_out:ToyEngine", "only": ["greedy"], "shrink_minutes": 0}
    options["candidate_env"] = {"PYTHONPATH": str(tmp_path / "branch")}
    assert [finding.check for finding in check("toy", **options).findings] == ["start"]
    with pytest.raises(UsageError, match="no"):
        check("toy", {"length": 3}, **options)
