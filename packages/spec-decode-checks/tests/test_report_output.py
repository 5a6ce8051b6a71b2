import re
from pathlib import Path

import msgspec
import pytest
from markdown_it import MarkdownIt

from spec_decode_checks import Report, UsageError
from spec_decode_checks._model.report import ChangedLines, Hunk

STORED = Path(__file__).parent / "stored" / "v1-report.json"
HOSTILE = "<script>x</script>[/bold]\x1b[2J"


@pytest.fixture
def report():
    return Report.read_json(STORED)


def test_a_version_1_report_opens_whole(report, tmp_path):
    report.write_json(tmp_path / "copy.json")
    assert msgspec.json.decode((tmp_path / "copy.json").read_bytes()) == msgspec.json.decode(
        STORED.read_bytes()
    )


@pytest.mark.parametrize(
    ("content", "message"), [('{"format_version": 2}', "version 2"), ('{"verd', "no whole report")]
)
def test_a_newer_or_cut_report_is_refused(tmp_path, content, message):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        Report.read_json(tmp_path / "report.json")


def test_the_text_of_a_report_is_what_a_failing_test_shows(report):
    with pytest.raises(AssertionError) as failure:
        report.assert_lossless()
    expected = STORED.with_suffix(".txt").read_text("utf-8")
    assert f"{failure.value}\n" == f"speculative decoding is broken\n\n{expected}"


def test_the_page_has_its_charts_and_the_faulty_token_and_fetches_nothing(toy_report, tmp_path):
    toy_report("near-miss", ["greedy", "sampling"]).write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    charts = re.findall(r'<svg .* aria-label="(\w+)', page)
    assert charts == ["Requests", "Logprob", "Acceptance", "Evidence"]
    assert 'class="token fault"' in page
    assert not re.search(r"<script|src=|href=|url\(|nan", page)


@pytest.mark.parametrize(("fault", "bars"), [(None, 0), ("stop-inside-block", 1)])
def test_a_chart_shows_a_fault_that_leaves_the_logprobs_right(toy_report, tmp_path, fault, bars):
    report = toy_report(fault, ["greedy", "stop-tokens"])
    report.write_html(tmp_path / "page.html")
    shown = re.findall(r'<rect class="s2".*<title>(\d+) of', (tmp_path / "page.html").read_text())
    assert list(map(int, shown)) == [finding.count for finding in report.findings]
    assert len(shown) == bars


def test_text_stays_text(report, tmp_path):
    finding = report.findings[0]
    excerpt = msgspec.structs.replace(finding.excerpt, token=HOSTILE)
    finding = msgspec.structs.replace(
        finding, message=HOSTILE, replay=HOSTILE, traceback=HOSTILE, excerpt=excerpt
    )
    report = msgspec.structs.replace(report, model=HOSTILE, findings=[finding], notes=[HOSTILE])
    report.write_html(tmp_path / "page.html")
    assert "<script>" not in (tmp_path / "page.html").read_text("utf-8")
    assert str(report).count("<script>x</script>[/bold]\\x1b[2J") == 6


def test_a_failed_write_keeps_the_old_file(report, tmp_path, monkeypatch):
    def full_disk(*paths):
        raise OSError(28, "No space left on device")

    target = tmp_path / "report.json"
    target.write_text("old")
    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(UsageError, match="No space left"):
        report.write_json(target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("report.json", "old")
    ]


def test_a_summary_for_a_pull_request_keeps_text_as_text(report, tmp_path):
    hostile = "````\n<img src=x> @everyone [a](b)\n````\x1b"
    report = msgspec.structs.replace(report, model=hostile, reason=hostile, notes=[hostile])
    finding = msgspec.structs.replace(report.findings[0], hunks=[Hunk("a.py", 1, hostile)])
    changes = [ChangedLines("a.py", 1, 2, False, hostile * 999, hostile)] * 999
    report = msgspec.structs.replace(report, findings=[finding] * 99, changes=changes)
    report.write_markdown(file := tmp_path / "summary.md")
    text = file.read_text("utf-8")
    outside = [token.content for token in MarkdownIt().parse(text) if token.type != "fence"]
    assert "spec-decode-checks: broken" in outside
    assert "@everyone" not in "".join(outside)
    assert (len(text) < 65_536, "\x1b" in text, "hunk:    a.py:1" in text) == (True, False, True)
