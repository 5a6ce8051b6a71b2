"""`entrypoint-fakes run`, as a real process."""

import os
import signal
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest

PROGRAM = Path(sysconfig.get_path("scripts"), "entrypoint-fakes")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def start(untouched_env, tmp_path):
    """Starts the command. Afterwards, checks that it left no file."""
    started = []

    def start(*arguments, program=(PROGRAM,), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen(
                [*program, *arguments],
                env=untouched_env,
                cwd=tmp_path,
                text=True,
                **pipes | options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()
    assert not list(Path(untouched_env["TMPDIR"]).iterdir())


@pytest.fixture
def run(start):
    def run(*arguments, **options):
        process = start(*arguments, **options)
        out, err = process.communicate()
        return process.returncode, out, err

    return run


def test_adds_hides_and_passes_on_arguments_and_status(run, tmp_path):
    (tmp_path / "local_plugin.py").write_text("answer = 42")
    code = (
        "import sys, importlib.metadata as m;"
        "print(m.entry_points(group='demo')['a:b'].load(), m.version('some-dist'), sys.argv[1:],"
        "len(m.entry_points(group='pytest11')), len(m.entry_points(name='entrypoint-fakes')));"
        "sys.exit(7)"
    )

    outcome = run(
        *["run", "--add", "demo:a:b=local_plugin:answer", "--distribution", "some-dist=1.2"],
        *["--hide", "pytest11", "--hide", "console_scripts:entrypoint-fakes", "--assert-loaded"],
        *["--", sys.executable, "-P", "-c", code, "--add", "--", "$HOME"],
    )

    assert outcome == (7, "42 1.2 ['--add', '--', '$HOME'] 0 0\n", "")


def test_assert_loaded(run):
    status, _, err = run("run", "--add=demo:mine=json", "--assert-loaded", sys.executable, "-c", "")

    assert status == 1
    assert "demo:mine = json was never listed in a child process" in err


def test_version_and_help(run):
    as_module = [sys.executable, "-m", "entrypoint_fakes"]
    expected = f"entrypoint-fakes {version('entrypoint-fakes')}\n"

    assert run("--version", program=as_module) == (0, expected, "")
    assert "--add GROUP:NAME=MODULE:ATTR" in run("run", "--help")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "required: {run}"),
        (["run", "--hide", "demo"], 2, "no command to run"),
        (["run", "--ad", "x", "--", "true"], 2, "unrecognized arguments: --ad"),
        (["run", "--add", "demo=json", "--", "true"], 2, "Write GROUP:NAME=MODULE:ATTR"),
        (["run", "--add", "demo:a=b c", "--", "true"], 2, "'b c' is not a valid target"),
        (["run", "--hide", "demo:", "--", "true"], 2, "'' is not a valid entry point name"),
        (["run", "--distribution", "dist", "--", "true"], 2, "Write NAME=VERSION"),
        (["run", "--", "no-such-command"], 127, "cannot run 'no-such-command'"),
        (["run", "--", os.devnull], 126, "cannot run"),
    ],
)
def test_mistakes(run, arguments, status, message):
    actual, _, err = run(*arguments)

    assert actual == status
    assert message in err
    assert "Traceback" not in err


def test_a_temporary_directory_that_cannot_go_on_pythonpath(run, untouched_env, tmp_path):
    untouched_env["TMPDIR"] = str(tmp_path / f"a{os.pathsep}b")
    Path(untouched_env["TMPDIR"]).mkdir()

    status, _, err = run("run", "--", "true")

    assert status == 2
    assert "Set TMPDIR to another one" in err


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_passes_on_a_signal_and_waits(start, name):
    number = getattr(signal, name)
    code = f"import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [{number}]); print(flush=True);"
    code += f"raise SystemExit(40 + s.sigwait([{number}]))"
    process = start("run", "--", sys.executable, "-c", code, preexec_fn=default_signals)
    process.stdout.readline()

    process.send_signal(number)

    assert process.wait() == 40 + number


@posix_only
def test_death_by_signal_is_reported_as_a_shell_would(run):
    assert run("run", "--", "sh", "-c", "kill -KILL $$") == (137, "", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who sent a signal")
def test_ctrl_c_at_a_terminal_arrives_once(start):
    import fcntl
    import termios

    def take_terminal():
        default_signals()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    # Pending signals are delivered lowest first, so a second SIGINT would come before SIGTERM.
    code = (
        "import signal as s; both = [s.SIGINT, s.SIGTERM]; s.pthread_sigmask(s.SIG_BLOCK, both);"
        "print(flush=True); [print(s.sigwait(both).name, flush=True) for _ in both]"
    )
    keyboard, terminal = os.openpty()
    try:
        process = start(
            *["run", "--", sys.executable, "-c", code],
            stdin=terminal,
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        process.stdout.readline()
        # Stopped, so that its own SIGINT could not merge with the terminal's in the child.
        process.send_signal(signal.SIGSTOP)
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        process.terminate()

        assert process.communicate() == ("SIGTERM\n", "")
    finally:
        os.close(keyboard)
        os.close(terminal)


def default_signals():
    """A background job or nohup would otherwise have the command ignore these."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
