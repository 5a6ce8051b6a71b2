"""CI passes on the listed findings, and on nothing else."""

import stat
import threading
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from in_process import ids, shrunk
from mendable_engines import Mendable

from spec_decode_checks import Report, check
from spec_decode_checks._storage.known import Entry, KnownFile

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


@pytest.mark.parametrize("minutes", [0, 10])
@pytest.mark.parametrize(
    ("also", "check", "needed"),
    [
        ("frequency-ignored", "penalties", "frequency-penalty"),
        ("bias-ignored", "logit-bias", "logit-bias"),
        ("bad-words-ignored", "bad-words", "bad-words"),
    ],
)
def test_a_bug_that_needs_no_parameter_hides_none_that_does(also, check, needed, minutes):
    found = ids(shrunk("near-miss", ["greedy", check], also=also, minutes=minutes))
    assert found >= {"wrong-token", f"wrong-token-{needed}"}


def test_that_bug_alone_is_one_finding_in_all_checks():
    only = ["greedy", "penalties", "logit-bias", "bad-words", "allowed-tokens", "min-tokens"]
    assert ids(shrunk("near-miss", only, minutes=0)) == {"wrong-token"}


@pytest.mark.parametrize(
    "options",
    [
        ["--engine-kwargs", '{"noise": 1.5}'],
        ["--engine-kwargs", '{"noise": 0.04, "grid": 0.125}'],
        ["--tolerance", "1"],
    ],
    ids=["too noisy to judge", "16 bits", "a wide tolerance"],
)
def test_a_run_that_could_not_see_a_bug_keeps_its_entry(run, known, options):
    run(None, "--update-known", "--shrink-minutes=0", *options)
    assert known.read_text("utf-8") == STORED


@pytest.mark.parametrize(
    ("written", "is_kept"), [("tolerance = 0.8", False), ("tolerance = 0.8\nquick = false", True)]
)
def test_an_entry_goes_with_a_run_like_the_one_that_found_it(run, known, written, is_kept):
    known.write_text(f"{STORED}{written}\n", "utf-8")
    run(None, "--update-known", "--engine-kwargs", '{"noise": 0.04, "grid": 0.125}')
    assert (KNOWN in known.read_text("utf-8")) == is_kept


ADDED = """
[[finding]]
id = "new"
reason = ""
link = ""
check = ""
tolerance = 0.0
quick = true
"""
GONE, STAYS = '[[finding]]\nid = "gone"  # its own\n', '[[finding]]  # kept\nid = "stays"\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "before",
    [
        STAYS.rstrip(),
        f"\ufeff# first\n{GONE}\n# above\n{STAYS}",
        f"{STAYS}\n{GONE}\n# last",
        f'{GONE}[finding.mine]\nseen = """\n[[finding]]\n"""\n  # above\n  {STAYS}',
        "# only this\n# and this",
    ],
)
def test_an_update_changes_no_other_line(known, before, line_end):
    known.write_bytes(before.replace("\n", line_end).encode())
    known.chmod(0o600)
    KnownFile(known, True).update([Entry("new")], ["gone"])
    kept = before.replace(GONE, "").replace('[finding.mine]\nseen = """\n[[finding]]\n"""\n', "")
    assert known.read_bytes().decode() == f"{kept.rstrip()}\n{ADDED}".replace("\n", line_end)
    assert stat.S_IMODE(known.stat().st_mode) == 0o600


def test_a_list_of_inline_tables_stays_one(known):
    known.write_text('finding = [\n  {id = "gone"},\n  # why\n  {id = "stays"},\n]', "utf-8")
    KnownFile(known, True).update([Entry("new")], ["gone"])
    assert [*KnownFile(known, False).entries] == ["stays", "new"]
    assert '# why\n  {id = "stays"}' in known.read_text("utf-8")


def test_updates_at_once_lose_nothing(known):
    files = {str(number): KnownFile(known, True) for number in range(16)}
    threads = [threading.Thread(target=f.update, args=([Entry(n)], ())) for n, f in files.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert KnownFile(known, False).entries.keys() == {KNOWN, *files}
