"""`accelerator-matrix doctor` and `pipeline`."""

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
        return YAML(typ="safe").load(capsys.readouterr().out)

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


def test_github_has_the_eight_lanes(pipeline):
    jobs = pipeline("github")["jobs"]["session"]["strategy"]["matrix"]["include"]
    assert len({job["name"] for job in jobs}) == 8
    assert jobs[0] == {"name": "cpu-fork", "arguments": "-s cpu-fork", "runner": "ubuntu-latest"}
    assert jobs[-1]["runner"] == ["self-hosted", "xpu"]


def test_the_users_text_stays_text(pipeline):
    step = pipeline("buildkite", "--setup", AWKWARD, "--runner", "cpu=no", "--session", "1e3")
    assert step["steps"][0] == {
        "label": "1e3",
        "commands": [AWKWARD.replace("$", "$$"), "nox -s 1e3"],
        "agents": {"queue": "no"},
    }
    for job in pipeline("github", "--setup", AWKWARD)["jobs"].values():
        assert {"run": AWKWARD} in job["steps"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("pipeline jenkins", "invalid choice: 'jenkins'"),
        ("pipeline github --shards 0", "'0' is not a whole number"),
        ("pipeline github --shards 33", "264 jobs exceed GitHub's 256"),
        ("pipeline github --runner h100", "'h100' is not ACCELERATOR=LABEL"),
        ("pipeline github --session a;b", "'a;b' is not a plain session name"),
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
        return [Device(accelerator, "0", "A device", 80 * 2**30, 2**29)]

    monkeypatch.setattr(doctor, "absence", {"rocm": "no ROCm driver"}.get)
    monkeypatch.setattr(doctor, "visible_devices", devices)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".nox/engine-cuda/bin").mkdir(parents=True)
    (tmp_path / ".nox/engine-cuda/bin/python").touch()
    assert main(["doctor"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).fnmatch_lines(
        [
            "  cuda  0: A device, 0.5 of 80.0 GiB free",
            "  rocm  none: no ROCm driver",
            "  xpu   present, but unreadable: no torch",
            "  this environment: Python 3.*torch*",
            "  .nox/engine-cuda: cannot inspect *",
            "  cuda-fork   can run*",
            "  rocm-spawn  only with --emulate*: no ROCm driver",
        ]
    )
