"""llama.cpp's part of a reproducer."""

import json
from collections.abc import Iterator
from typing import Any

from .._script import parts_of, send


def tokenize(model: str, text: str) -> list[int]:
    body = {"model": model, "content": text, "add_special": True}
    return list(json.load(send("/tokenize", body))["tokens"])


def ask(body: dict[str, Any]) -> Iterator[Any]:
    """With "past_the_eos", which is no field of the server's, it goes on after an EOS."""
    goes_on = body.pop("past_the_eos") and body["n"] == 1
    while True:
        said = []
        for part in parts_of("/completion", body):
            said += part["tokens"]
            yield part
        body |= {"prompt": body["prompt"] + said, "max_tokens": body["max_tokens"] - len(said)}
        if not (goes_on and part["stop_type"] == "eos"):
            return
        if not body["max_tokens"]:
            part["stop_type"] = "limit"
            return


class Answer:
    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts
        self.tokens = [token for part in parts for token in part["tokens"]]
        self.text = "".join(part["content"] for part in parts)
        self.finish_reason = "length" if parts[-1].get("stop_type") == "limit" else "stop"

    @property
    def logprobs(self) -> list[dict[int, float]]:
        given = (p.get("completion_probabilities") or [{}] * len(p["tokens"]) for p in self.parts)
        rows = (row for some in given for row in some)
        listed = ([*row["top_logprobs"], row] if row.get("top_logprobs") else [] for row in rows)
        return [{entry["id"]: entry["logprob"] for entry in entries} for entries in listed]

    @property
    def drafts(self) -> list[tuple[int, int]]:
        totals = [part["timings"] for part in self.parts if part["stop"]]
        return [(each.get("draft_n", 0), each.get("draft_n_accepted", 0)) for each in totals]


def read(parts: list[Any]) -> list[Answer]:
    indexes = sorted({part.get("index", 0) for part in parts})
    return [Answer([part for part in parts if part.get("index", 0) == n]) for n in indexes]
