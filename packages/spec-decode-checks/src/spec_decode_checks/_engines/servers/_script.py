"""The part of a reproducer that all servers share."""

import json
import os
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

from ..script_data import MODEL, PARAMETERS, TIMEOUT, TOLERATED_ERRORS, URL, ask, read


def send(path: str, body: dict[str, Any] | None = None) -> Any:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("VLLM_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    url, data = [*sys.argv, URL][1] + path, json.dumps(body).encode() if body else None
    return urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=TIMEOUT)


def start() -> str:
    listed = json.load(send("/v1/models"))
    return MODEL or str(listed["data"][0]["id"])


def parts_of(path: str, body: dict[str, Any]) -> Iterator[Any]:
    with send(path, body) as response:
        if not body.get("stream"):
            whole = json.load(response)
            yield from whole if isinstance(whole, list) else [whole]
            return
        for part in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            if part.get("error"):
                raise RuntimeError(part["error"])
            yield part


class Sent(threading.Thread):
    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self.body, self.is_wanted = body, True
        self.parts: list[Any] = []
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            for part in ask(self.body):
                self.parts.append(part)
                if not self.is_wanted:
                    break
        except Exception as error:
            said = str(error.read() if hasattr(error, "read") else error)
            self.is_wanted = False
            self.error = None if any(words in said for words in TOLERATED_ERRORS) else error

    def wait(self, tokens: int) -> None:
        while self.is_alive() and sum(len(a.tokens) for a in read([*self.parts])) < tokens:
            time.sleep(0.001)

    def abort(self) -> None:
        self.is_wanted = False
        self.join()


def generate(model: str, steps: list[Any]) -> list[list[Any]]:
    sent = []
    for step in steps:
        if isinstance(step, dict):
            sent.append(Sent({"model": model} | PARAMETERS | step))
        else:
            getattr(sent[step[1]], step[0])(*step[2:])
    for each in sent:
        each.join()
        if each.error:
            raise each.error
    return [read(each.parts) if each.is_wanted else [] for each in sent]
