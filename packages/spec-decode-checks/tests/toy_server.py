"""The toy engine behind OpenAI's protocol on loopback, with trouble of the test's choice."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from toy_engine import ToyEngine

from spec_decode_checks import Request


class Handler(BaseHTTPRequestHandler):
    wbufsize = -1

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, length=None):
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(content)))
        self.end_headers()
        self.wfile.write(content.encode())
        return True

    def do_GET(self):
        server = self.server
        pages = {
            "/v1/models": json.dumps({"data": [{"id": "toy", "context_length": 160}]}),
            "/metrics": f"process_start_time_seconds {id(server)}\nx_tokens_total {server.tokens}",
        }
        self.reply(pages.get(self.path.removeprefix("/alias"), ""))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if server.trouble(self, body, next(server.numbers)):
            return
        with server.lock:
            [prompt] = server.engine.tokenize([body["prompt"]])
            request = Request(prompt=prompt, max_tokens=body["max_tokens"], ignore_eos=True)
            [answer] = server.engine.generate([request])
            server.tokens += len(answer.tokens)
        choice = {"index": 0, "text": answer.text, "finish_reason": answer.finish_reason}
        self.reply(json.dumps({"choices": [choice]}))


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        pass


@contextmanager
def serving(trouble=lambda handler, body, number: False):
    """`trouble` returns True if it has dealt with the request."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.engine, server.lock, server.tokens = ToyEngine("toy", None), threading.Lock(), 0
        server.trouble, server.numbers = trouble, itertools.count(1)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
