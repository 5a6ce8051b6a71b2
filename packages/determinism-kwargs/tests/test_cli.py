import importlib.metadata
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from determinism_kwargs import profile
from determinism_kwargs._cli.arguments import candidate
from determinism_kwargs._signals import interruptible

STRICT_ROCM = ("show", "--platform", "rocm", "--level", "strict")


def test_the_table_has_every_setting_with_its_source(cli):
    status, out, _ = cli(*STRICT_ROCM)
    assert status == 0
    for setting in profile("rocm", "strict").settings:
        assert str(setting) in out
        assert f"{setting.name}: {setting.source}\n" in out


@pytest.mark.filterwarnings("error")
def test_json_has_every_form_and_loads_again(cli, tmp_path):
    out, strict = cli(*STRICT_ROCM, "--format", "json")[1], profile("rocm", "strict")
    assert json.loads(out)["cli_args"] == strict.cli_args
    assert json.loads(out)["settings"][0]["cost"] == strict.settings[0].cost
    (tmp_path / "shown.json").write_text(out)
    loaded = profile(file=tmp_path / "shown.json")
    assert (loaded.kwargs, loaded.env) == (strict.kwargs, strict.env)


def test_a_files_text_stays_text(cli, tmp_path):
    text = "[/b] it's $(echo x) `echo y`"
    file = tmp_path / "odd.json"
    file.write_text(json.dumps({"format_version": 1, "kwargs": {"a": text}, "env": {"B": text}}))
    exports = cli("show", "--file", file, "--format", "env")[1]
    assert subprocess.check_output(["sh", "-c", exports + "printenv B"], text=True) == text + "\n"
    assert shlex.split(cli("show", "--file", file, "--format", "flags")[1]) == ["--a", text]
    assert f"a={text}" in cli("show", "--file", file)[1]


def test_warnings_are_one_line_on_standard_error(cli, tmp_path):
    file = tmp_path / "old.json"
    file.write_text('{"format_version": 1, "kwargs": {}, "measured_on": {"vllm": "0.1"}}')
    status, out, err = cli("show", "--file", file, "--format", "flags")
    assert (status, out, err.count("\n")) == (0, "\n", 1)
    assert err.startswith("determinism-kwargs: warning:")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("show --platform tpu", "'tpu'. Use one of: cpu, cuda, rocm, xpu"),
        ("show --level hard", "batch-invariant"),
        ("show --platform cpu --level batch-invariant", "does not support"),
        ("show --file absent.json", "cannot be read"),
        ("ops --batch 1", "'1' is not a whole number of at least 2"),
        ("probe m --engine-kwargs {a:1}", "is not JSON"),
        ("probe m --engine-kwargs [1]", "is not an object"),
        ("""probe m --engine-kwargs '{"model": "n"}'""", "Give the model once"),
        ("probe m --tolerance nan", "'nan' is not a number"),
        ("probe m --json absent/out.json", "not a writable folder"),
        ("probe m --json .", "not a regular file"),
        ("probe m --skip eager", "Cannot skip 'eager': the candidates are max_num_seqs"),
        ("probe m --try dtype", "is not NAME=VALUE"),
        ("probe m --try config={a", "is not JSON"),
        ("minimize", "COMMAND"),
        ("minimize --runs 0 -- true", "at least 1"),
    ],
)
def test_bad_usage_exits_2_and_says_why(cli, command, message):
    status, out, err = cli(*shlex.split(command))
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(("command", "package"), [(["ops"], "torch"), (["probe", "m"], "vllm")])
def test_a_missing_extra_is_named(cli, monkeypatch, command, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert importlib.util.find_spec(package) is None
    status, _, err = cli(*command)
    assert status == 2
    assert f"needs {package}, which is not installed" in err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dtype=float32", ("dtype", "float32", False)),
        ("block-size=32", ("block_size", 32, False)),
        ("enable_chunked_prefill=False", ("enable_chunked_prefill", False, False)),
        ('config={"a": "b=c"}', ("config", {"a": "b=c"}, False)),
        ("NCCL_NTHREADS=1", ("NCCL_NTHREADS", "1", True)),
    ],
)
def test_candidates_are_read_as_they_were_meant(text, expected):
    setting = candidate(text)
    assert (setting.name, setting.value, setting.env) == expected


@pytest.mark.parametrize("command", ["show", "ops", "probe", "minimize"])
def test_help(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert out.startswith(f"usage: determinism-kwargs {command}")


def test_version(cli):
    version = importlib.metadata.version("determinism-kwargs")
    assert cli("--version")[:2] == (0, f"determinism-kwargs {version}\n")


def test_a_closed_pipe_is_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "determinism_kwargs", *STRICT_ROCM, "--format", "json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_forwarded_signal_does_not_interrupt_the_clean_up(monkeypatch):
    def is_interrupted_at(second):
        monkeypatch.setattr("time.monotonic", lambda: second)
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            return True
        return False

    before = signal.getsignal(signal.SIGTERM)
    with interruptible():
        assert list(map(is_interrupted_at, [0, 0.1, 5])) == [True, False, True]
    assert signal.getsignal(signal.SIGTERM) == before
