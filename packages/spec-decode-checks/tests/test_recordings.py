"""Each format version opens, and damage is never taken for an engine's fault."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from spec_decode_checks import UsageError
from spec_decode_checks._model.recording import CandidateRecording, ReferenceRecording
from spec_decode_checks._storage import recordings

STORED = Path(__file__).parent / "stored"
ROLES = {"reference": ReferenceRecording, "candidate": CandidateRecording}


def files(name):
    return [STORED / f"{name}-{role}.recording" for role in ROLES]


@pytest.mark.parametrize("name", ["v1", "v2"])
def test_a_stored_pair_is_judged_without_an_engine(name):
    program = (
        "import sys; from spec_decode_checks._command.main import main; code = main(sys.argv[1:]);"
        "assert not {'torch', 'vllm', 'transformers'} & set(sys.modules); sys.exit(code)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "compare", *files(name)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "BROKEN: failed: min-tokens" in done.stdout
    assert ("no checksum" in done.stdout) == (name == "v1")


def test_version_1_is_judged_as_it_was(cli):
    cli("compare", *files("v1"), "--json", "now.json")
    now, then = (
        json.loads(path.read_text()) for path in (Path("now.json"), STORED / "v1-report.json")
    )
    for finding in now["findings"]:
        assert finding.pop("scenario")[0]["request"] == finding["requests"][0]
        assert finding.pop("id") == "wrong-token-min-tokens-stop-token-ids-bonus"
        del finding["needs"], finding["conditions"]
    del now["environment"], now["bounds"], now["coverage"]["smallest_scale_error"], now["notes"][-1]
    del now["coverage"]["failed_requests"]
    # The share of false alarms is now spread over more tests.
    assert now["sampling"].pop("alarm") > then["sampling"].pop("alarm")
    assert now == then


def test_a_new_reference_answers_a_version_1_candidate(cli):
    candidate = files("v1")[1]
    toy = ["toy", "--engine", "toy_engine:ToyEngine"]
    assert cli("record", *toy, "--candidate", candidate, "-o", "new")[0] == 0
    status, out, _ = cli("compare", "new", candidate)
    assert (status, out.splitlines()[-1]) == (1, "BROKEN: failed: min-tokens")


@pytest.mark.parametrize("role", ROLES)
def test_any_flipped_bit_is_refused(role, tmp_path):
    whole, chance = (STORED / f"v2-{role}.recording").read_bytes(), random.Random(0)
    for at in [*range(110), *chance.sample(range(len(whole)), 100), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[at] ^= 1 << chance.randrange(8)
        (tmp_path / "bad").write_bytes(damaged)
        with pytest.raises(UsageError, match=r"damaged|not a recording|format version"):
            recordings.load(tmp_path / "bad", ROLES[role])


@pytest.mark.parametrize("name", ["v1", "v2"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "is truncated or damaged"),
        (lambda content: content + content, "is truncated or damaged"),
        (lambda content: content.replace(b"\n", b"\r\n"), "was copied as text"),
        (lambda content: content.replace(b"recording ", b"recording 1", 1), "format version 1"),
        (lambda content: b"", "is not a recording"),
        (lambda _: files("v2")[0].read_bytes(), "records the reference"),
    ],
)
def test_a_bad_recording(cli, name, damage, message):
    reference, candidate = files(name)
    Path("bad").write_bytes(damage(candidate.read_bytes()))
    status, out, err = cli("compare", reference, "bad")
    assert (status, out, message in err) == (2, "", True)


def test_damage_to_version_1_gives_no_traceback(cli):
    reference, candidate = files("v1")
    whole, chance = candidate.read_bytes(), random.Random(0)
    for at in [*range(30, 400, 9), *chance.sample(range(len(whole)), 30)]:
        Path("bad").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        status, out, err = cli("compare", reference, "bad")
        assert "Traceback" not in err
        assert status == 2 or "no checksum" in out
