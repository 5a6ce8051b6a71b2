"""CI passes on the listed findings, and on nothing else."""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from mendable_engines import Mendable

from spec_decode_checks import Report, check

STORED = (Path(__file__).parent / "stored/v1-known.toml").read_text("utf-8")
KNOWN, NEW = "wrong-token-repetition-penalty", "wrong-token-frequency-penalty"


@pytest.fixture
def known(tmp_path):
    path = tmp_path / "known.toml"
    path.write_text(STORED, "utf-8")
    return path


@pytest.fixture
def run(cli, mendable_arguments, known):
    def with_known(fault, *options, only="penalties", **config):
        arguments = [*mendable_arguments(fault, **config), "--quick", "--only", only]
        return cli("run", *arguments, "--known", known, *options)

    return with_known


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): case[0].tag for case in cases}


def test_a_known_finding_passes_with_its_reason(run, known):
    status, out, _ = run("repetition", "--junit", "r.xml", "--json", "r.json")
    assert status == 0
    assert "known:   drafts are not penalised, à la <b> https://example.invalid/1" in out
    assert out.endswith("BROKEN: failed: penalties; every finding is known\n")
    assert outcomes("r.xml")["penalties"] == "skipped"
    Report.read_json("r.json").assert_lossless()
    assert known.read_text("utf-8") == STORED


def test_another_bug_in_the_same_check_fails_until_the_file_is_updated(run, known):
    status, out, _ = run("repetition", "--junit", "r.xml", also="frequency-ignored")
    assert (status, out.endswith(f"; new: {NEW}\n")) == (1, True)
    assert outcomes("r.xml")["penalties"] == "failure"
    assert run("repetition", "--update-known", also="frequency-ignored")[0] == 0
    updated = known.read_text("utf-8")
    assert updated.startswith(STORED)
    assert [entry["id"] for entry in tomllib.loads(updated)["finding"]] == [KNOWN, NEW]


def test_it_says_when_one_is_gone_but_only_if_it_looked(run, known):
    status, out, _ = run(None, "--update-known", only="greedy")
    assert (status, "is gone" in out, known.read_text("utf-8")) == (0, False, STORED)
    status, out, _ = run(None)
    assert (status, f"The known finding {KNOWN} is gone" in out) == (0, True)
    run(None, "--update-known")
    assert not tomllib.loads(known.read_text("utf-8")).get("finding")


def test_check_takes_the_same_options(tmp_path):
    config, path = {"length": 3, "fault": "repetition"}, tmp_path / "new.toml"
    options = {"engine": Mendable, "only": ["penalties", "greedy"], "quick": True, "known": path}
    report = check(
        "toy", config, skip=["greedy"], update_known=True, reproducers=tmp_path, **options
    )
    report.assert_lossless()
    assert [row.name for row in report.checks] == ["noise-floor", "penalties", "acceptance"]
    assert tomllib.loads(path.read_text())["finding"][0]["id"] == KNOWN
    assert (tmp_path / f"{KNOWN}.py").exists()


def test_a_file_from_windows_is_read_and_keeps_its_line_ends(run, known):
    known.write_bytes(b"\xef\xbb\xbf" + STORED.replace("\n", "\r\n").encode())
    assert run("repetition", "--shrink-minutes", "0", "--update-known")[0] == 0
    assert STORED.replace("\n", "\r\n").encode() in known.read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STORED.encode("utf-16"), "is not UTF-8"),
        (STORED.replace("id =", "name =").encode(), "missing required field `id`"),
        (STORED.replace("[[finding]]", "[[findings]]").encode(), "unknown field `findings`"),
        (STORED.replace('"penalties"', "penalties").encode(), "at line 7"),
        (STORED.replace("= 1", "= 2").encode(), "upgrade spec-decode-checks"),
    ],
    ids=["utf-16", "no id", "misspelt", "syntax", "newer"],
)
def test_a_bad_file_is_named_and_left_alone(run, known, content, message):
    known.write_bytes(content)
    status, _, err = run("repetition", "--update-known")
    assert (status, message in err, "starting" in err) == (2, True, False)
    assert known.read_bytes() == content
