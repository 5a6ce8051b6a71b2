"""`accelerator-matrix doctor` and `pipeline`."""

import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from accelerator_matrix._cli import main
from accelerator_matrix._devices import Device, DeviceQueryError
from accelerator_matrix._matrix import doctor

EVERY_OPTION = "--shards 2 --session lint --accelerator cuda --emulate rocm --runner cuda=h100"
AWKWARD = """X="$HOME: #1" 'é😀'\nnox"""


@pytest.fixture
def pipeline(capsys):
    def pipeline(*arguments):
        assert main(["pipeline", *arguments]) == 0
        text = capsys.readouterr().out
        old, new = (YAML(typ="safe", pure=True).load(f"%YAML 1.{n}\n---\n{text}") for n in (1, 2))
        assert old == new
        return new

    return pipeline


@pytest.mark.parametrize(
    ("service", "schema"), [("buildkite", "buildkite"), ("github", "github-workflows")]
)
def test_pipelines_fit_their_schema(tmp_path, service, schema):
    plain, full, broken = (tmp_path / f"{name}.yml" for name in ("plain", "full", "broken"))
    main(["pipeline", service, "--output", str(plain)])
    main(["pipeline", service, *EVERY_OPTION.split(), "--setup", AWKWARD, "--output", str(full)])
    broken.write_text(plain.read_text().replace("label:", "lable:").replace("runs-on", "runs"))
    validate = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}"]
    verdict = subprocess.run([*validate, plain, full, broken], capture_output=True, text=True)
    assert [path for path in (plain, full, broken) if path.name in verdict.stdout] == [broken]
    assert sorted(tmp_path.iterdir()) == [broken, full, plain]


def test_buildkite_has_a_step_for_each_shard_on_the_right_queue(pipeline):
    arguments = [*EVERY_OPTION.split(), "--start-method", "spawn", "--nox", "ci/nox"]
    steps = pipeline("buildkite", *arguments)["steps"]
    assert [(s["agents"]["queue"], s["commands"][-1]) for s in steps if "wait" not in s] == [
        ("default", "ci/nox -s lint"),
        ("h100", "ci/nox -s cuda-spawn -- --shard 1/2"),
        ("h100", "ci/nox -s cuda-spawn -- --shard 2/2"),
        ("default", "ci/nox -s rocm-spawn -- --emulate --shard 1/2"),
        ("default", "ci/nox -s rocm-spawn -- --emulate --shard 2/2"),
        ("default", "ci/nox -s summary"),
    ]


def test_single_emulated_lanes_are_added_once(pipeline):
    lanes = ["--emulate=rocm-spawn", "--emulate=cuda-fork", "--emulate=rocm-spawn"]
    steps = pipeline("buildkite", "--accelerator=cuda", "--start-method=fork", *lanes)["steps"]
    assert [(s["agents"]["queue"], s["commands"][-1]) for s in steps[:-2]] == [
        ("cuda", "nox -s cuda-fork"),
        ("default", "nox -s rocm-spawn -- --emulate"),
        ("default", "nox -s cuda-fork -- --emulate"),
    ]


def test_githubs_actions_run_on_node_24(pipeline):
    first = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}
    used = dict(re.findall(r"actions/([\w-]+)@v(\d+)", str(pipeline("github"))))
    assert used.keys() == first.keys()
    assert [name for name, major in used.items() if int(major) < first[name]] == []


def test_github_has_the_eight_lanes(pipeline):
    jobs = pipeline("github")["jobs"]["session"]["strategy"]["matrix"]["include"]
    assert len({job["name"] for job in jobs}) == 8
    assert jobs[0] == {"name": "cpu-fork", "arguments": "-s cpu-fork", "runner": "ubuntu-latest"}
    assert jobs[-1]["runner"] == ["self-hosted", "xpu"]


def test_the_users_text_stays_text(pipeline):
    step = pipeline("buildkite", "--setup", " ", "--runner", "cpu=no", "--session", "1e3")
    assert step["steps"][0] == {
        "label": "1e3",
        "commands": ["nox -s 1e3"],
        "agents": {"queue": "no"},
    }


def after_buildkite(text):
    """What its interpolation leaves, with no variable set."""

    def expand(token):
        return {"$$": "$", r"\$": "$", "\\\\": "\\\\"}.get(token[0]) or token[1] or ""

    return re.sub(r"\\\\|[\\$]\$|\$\{\w+:-([^}]*)\}|\$\{?\w*", expand, text)


def after_github(text):
    """What its expressions leave. Only a string has a value here."""
    return re.sub(r"\$\{\{ *(?:'([^']*)'|.*?) *\}\}", lambda found: found[1] or "", text)


@pytest.mark.parametrize(
    "text",
    [
        AWKWARD,
        r"echo \$A \\$B \\\$C $$ $(pwd) ${D:-e} \\ \\",
        "echo '${{ secrets.TOKEN }}' $${{ x }}",
        "echo '\x1b[1m\x7f\x85\u2028\ufeff\ufffe'\r\n\t- a: &b *c\n",
        " on ",
        "on",
        "2026-01-01",
        "echo " + "long " * 100,
    ],
    ids=range(8),
)
def test_the_shell_gets_a_command_as_it_was_given(pipeline, text):
    arguments = [f"--setup={text}", f"--nox={text}", "--accelerator=cpu"]
    commands = pipeline("buildkite", *arguments)["steps"][0]["commands"]
    assert list(map(after_buildkite, commands)) == [text, f"{text} -s cpu-fork"]
    steps = pipeline("github", *arguments)["jobs"]["summary"]["steps"]
    assert [after_github(s["run"]) for s in steps if "run" in s] == [text, f"{text} -s summary"]


def test_the_first_line_is_the_command_for_bash(capsys):
    arguments = ["pipeline", "github", "--setup", f"{AWKWARD}\x1b\\n"]
    main(arguments)
    command = capsys.readouterr().out.splitlines()[0].removeprefix("# Written by: ")
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"])
    assert words.decode().split("\0")[1:-1] == arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("pipeline jenkins", "invalid choice: 'jenkins'"),
        ("pipeline github --shards 0", "'0' is not a whole number"),
        ("pipeline github --shards 33", "264 jobs exceed GitHub's 256"),
        ("pipeline github --runner h100", "'h100' is not ACCELERATOR=LABEL"),
        ("pipeline github --session a;b", "'a;b' is not a plain session name"),
        pytest.param("pipeline github --setup caf\udce9", r"b'caf\xe9' is not UTF-8", id="bytes"),
        ("pipeline github --output folder", "cannot write folder"),
    ],
)
def test_bad_usage(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(arguments.split()))
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_doctor_explains_each_lane(capsys, monkeypatch, tmp_path):
    def devices(accelerator):
        if accelerator == "xpu":
            raise DeviceQueryError("no torch")
        return [Device(accelerator, "0", "A device", 80 * 2**30, 2**29, "here", "there")]

    monkeypatch.setattr(doctor, "absence", {"rocm": "no ROCm driver"}.get)
    monkeypatch.setattr(doctor, "visible_devices", devices)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".nox/engine-cuda/bin").mkdir(parents=True)
    (tmp_path / ".nox/engine-cuda/bin/python").touch()
    assert main(["doctor"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).fnmatch_lines(
        [
            "  cuda  0: A device, 0.5 of 80.0 GiB free",
            "           total: here",
            "           free:  there",
            "  rocm  none: no ROCm driver",
            "  xpu   present, but unreadable: no torch",
            "  this environment: Python 3.*torch*",
            "  .nox/engine-cuda: cannot inspect *",
            "  cuda-fork   can run*",
            "  rocm-spawn  only with --emulate*: no ROCm driver",
        ]
    )
