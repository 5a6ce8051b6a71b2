"""A server that drops connections, never ends an answer, goes away, or is both sides."""

import time
from contextlib import ExitStack

import pytest
from toy_server import serving

from spec_decode_checks import Report
from spec_decode_checks._engines.servers import _http as http


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(http, "_PAUSES", (0.01, 0.01, 0.01))
    monkeypatch.setattr(http, "_SECONDS_IN_VAIN", 0.1)
    with ExitStack() as servers:
        yield lambda *trouble: servers.enter_context(serving(*trouble))


@pytest.fixture
def run(cli):
    def both(reference, candidate, *more, only="greedy"):
        urls = "--reference-url", reference, "--candidate-url", candidate
        options = "--quick", f"--only={only}", "--shrink-minutes=0", "--concurrency=1"
        return cli("run", *urls, *options, "--json=r.json", *more)

    return both


def hangs_up(handler, body, number):
    return number % 3 == 0


def sends_half(handler, body, number):
    return number % 3 == 0 and handler.reply('{"choices": [', length=99)


def lost_by_a_proxy(handler, body, number):
    return number % 3 == 0 and handler.reply("no backend", 502)


@pytest.mark.parametrize("trouble", [hangs_up, sends_half, lost_by_a_proxy])
def test_a_candidate_that_drops_connections_is_broken(run, serve, trouble):
    assert run(serve(), serve(trouble))[0] == 1
    assert [f.id for f in Report.read_json("r.json").findings] == ["dropped-connections"]


def test_drops_on_both_sides_are_the_networks_and_are_noted(run, serve):
    status, out, _ = run(serve(hangs_up), serve(hangs_up))
    assert (status, out.count("were tried again")) == (0, 2)


def test_closing_a_connection_after_its_answer_is_no_drop(run, serve):
    def closes_unannounced(handler, body, number):
        handler.protocol_version, handler.finish = "HTTP/1.1", lambda: time.sleep(0.05)

    status, out, _ = run(serve(), serve(closes_unannounced))
    assert (status, "tried again" in out) == (0, False)


def test_a_sound_pair_has_no_such_note(run, serve):
    status, out, _ = run(serve(), serve())
    assert (status, "tried again" in out) == (0, False)


@pytest.mark.parametrize("ping", [b": ping\n\n", b'data: {"choices": []}\n\n', b" "])
def test_pings_do_not_put_off_the_timeout(run, serve, ping):
    def never_ends(handler, body, number):
        if not body.get("stream" if ping.strip() else "stop"):
            return False
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        while True:
            handler.wfile.write(ping)
            handler.wfile.flush()
            time.sleep(0.02)

    only = "streaming" if ping.strip() else "stop-strings"
    with serving(never_ends) as candidate:
        run(serve(), candidate, "--timeout=0.5", only=only)
    assert "crash-hang" in " ".join(f.id for f in Report.read_json("r.json").findings)


@pytest.mark.parametrize(
    "other_name", [lambda url: url.replace("127.0.0.1", "localhost"), lambda url: f"{url}/alias"]
)
def test_one_server_under_two_names_is_refused(run, serve, other_name):
    url = serve()
    status, _, err = run(url, other_name(url))
    assert (status, "one model on one server" in err) == (2, True)


def test_two_recordings_of_one_server_prove_nothing(cli, serve):
    url = serve()
    cli("record", "--url", url, "--quick", "--only=greedy", "-o", "c")
    cli("record", "--url", url, "--candidate=c", "-o", "r")
    status, out, _ = cli("compare", "r", "c")
    assert (status, "start it again" in out) == (3, True)


def goes_away(handler, body, number):
    return body.get("stop") and handler.reply("no backend", 503)


def test_a_candidate_that_stays_at_503_leaves_the_rest_inconclusive(run, serve):
    assert run(serve(), serve(goes_away), only="greedy,stop-strings")[0] == 3
    report = Report.read_json("r.json")
    assert [row.status for row in report.checks[1:3]] == ["passed", "inconclusive"]
    assert "503" in report.notes[0]


def test_findings_outlive_a_reference_that_stays_at_503(run, serve):
    def crashes(handler, body, number):
        return body["max_tokens"] == 32 and "tide" in body["prompt"] and handler.reply("", 500)

    def busy(handler, body, number):
        return number > 20 and handler.reply("no backend", 503)

    status, _, err = run(serve(busy), serve(crashes))
    assert (status, "still busy" in err) == (2, True)
    assert {finding.kind for finding in Report.read_json("r.json").findings} == {"crash"}
