"""Retries and failures of the transport, on loopback. The engine tests use real vLLM servers."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace

import pytest

from spec_decode_checks import Refusal, UsageError
from spec_decode_checks._engines.answers import MalformedAnswer
from spec_decode_checks._engines.servers import _http as http
from spec_decode_checks._engines.servers._errors import Failed
from spec_decode_checks._model.errors import EngineCrash
from spec_decode_checks._secrets import Secrets


@pytest.fixture
def answering(monkeypatch):
    """Post to a server that gives these statuses in turn. None never answers; 0 hangs up."""
    monkeypatch.setattr(http, "_PAUSES", (0, 0, 0))
    pending, keys, finished = [], [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            if (status := pending.pop(0)) is None:
                finished.wait()
            elif status:
                self.send_response(status)
                for header in post.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(b'{"error": {"message": "because"}}')

    def post(*statuses, timeout=60):
        pending.extend(statuses)
        client = http.Http(
            f"http://127.0.0.1:{server.server_port}/v1/", "key", timeout, 1, Secrets(), post.dropped
        )
        try:
            return client.post("/path", {}, dict)
        finally:
            client.close()

    post.keys, post.headers, post.dropped = keys, {}, []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield post
        finished.set()
        server.shutdown()
        thread.join()


def test_a_busy_server_is_asked_again_with_the_key(answering):
    assert answering(503, 0, 429, 200) == {"error": {"message": "because"}}
    assert answering.keys == ["Bearer key"] * 4
    assert len(answering.dropped) == 1


def test_a_server_that_stays_busy_is_not_broken(answering, monkeypatch):
    monkeypatch.setattr(http, "_SECONDS_IN_VAIN", 0)
    with pytest.raises(UsageError, match=r"still busy .*503: because.*--concurrency"):
        answering(503, 200)


def test_a_server_that_says_when_to_come_back_is_waited_for(answering, monkeypatch):
    pauses = []
    monkeypatch.setattr(http, "_SECONDS_IN_VAIN", 0)
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=pauses.append, monotonic=monotonic))
    answering.headers["Retry-After"] = "45"
    assert answering(429, 429, 200)
    assert pauses == [45, 45]
    with pytest.raises(UsageError, match="still busy"):
        answering(429, 200, timeout=44)


@pytest.mark.parametrize(
    "body",
    [
        '{"error": {"message": "because", "code": 400}}',
        '{"error": "because", "error_type": "validation"}',
        '{"object": "error", "message": "because"}',
        '{"detail": "because"}',
        "because",
    ],
)
def test_each_shape_of_error_gives_its_message(body):
    assert Failed.in_body(400, body).message == "because"


def test_a_bad_request_is_a_refusal(answering):
    assert answering(400) == Refusal("because")


@pytest.mark.parametrize(
    ("statuses", "error", "message"),
    [
        ([401], UsageError, "refused the API key"),
        ([404], MalformedAnswer, "status 404: because"),
        ([500], EngineCrash, "answered 500: because"),
        ([0] * 4, EngineCrash, "cannot reach"),
    ],
)
def test_failures_end_after_a_bounded_number_of_tries(answering, statuses, error, message):
    with pytest.raises(error, match=message):
        answering(*statuses, 200)
    assert len(answering.keys) == len(statuses)


def test_silence_is_a_hang(answering):
    with pytest.raises(EngineCrash, match=r"gave no answer in 0\.2 s"):
        answering(None, 200, timeout=0.2)


EVENT = b'data: {"n": 1}\n\n'


def streamed(body, kind="text/event-stream", length=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with closing(http.Http(url, None, 60, 1, Secrets(), [])) as client:
            return list(client.events("/path", {}, dict))


def test_a_stream_with_comments_and_any_line_ending():
    body = b": alive\n\n" + EVENT + EVENT.replace(b"\n", b"\r\n") + b"data: [DONE]\n\n"
    assert streamed(body) == [{"n": 1}, {"n": 1}]


def test_an_error_inside_a_stream_means_what_its_code_means():
    error = b'data: {"error": {"message": "because", "code": %d}}\n\n'
    assert streamed(EVENT + error % 400) == [{"n": 1}, Refusal("because")]
    with pytest.raises(EngineCrash, match="because"):
        streamed(EVENT + error % 500)


def test_a_stream_that_breaks_off_or_is_none():
    with pytest.raises(EngineCrash, match="broke off"):
        streamed(EVENT, length=999)
    with pytest.raises(MalformedAnswer, match="no stream"):
        streamed(b"{}", "application/json")
