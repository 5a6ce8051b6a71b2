"""A vLLM server's part of a reproducer."""

import json
from typing import Any

from ...script_data import STEPS
from .._script import generate, parts_of, send


def tokenize(model: str, text: str) -> list[int]:
    return list(json.load(send("/tokenize", {"model": model, "prompt": text}))["tokens"])


def ask(body: dict[str, Any]) -> Any:
    return parts_of("/v1/chat/completions" if "messages" in body else "/v1/completions", body)


def logprobs_in(piece: Any) -> list[dict[int, float]]:
    given = piece.get("logprobs") or {}
    rows = given.get("top_logprobs") or [
        {entry["token"]: entry["logprob"] for entry in [*row["top_logprobs"], row]}
        for row in given.get("content") or []
    ]
    return [{int(k.removeprefix("token_id:")): v for k, v in (row or {}).items()} for row in rows]


def joined(pieces: list[Any], name: str) -> str:
    return "".join(piece.get(name) or "" for piece in pieces).strip()


def loaded(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Answer:
    def __init__(self, parts: list[Any], pieces: list[Any], place: int) -> None:
        self.parts, self.pieces, self.place = parts, pieces, place
        self.tokens = [token for piece in pieces for token in piece.get("token_ids") or []]
        self.text = "".join(piece.get("text", "") for piece in pieces)
        reason = pieces[-1].get("finish_reason")
        self.finish_reason = "stop" if reason == "tool_calls" else reason

    @property
    def logprobs(self) -> list[dict[int, float]]:
        return [row for piece in self.pieces for row in logprobs_in(piece)]

    @property
    def chunks(self) -> list[tuple[int, int]]:
        return [(len(each.get("token_ids") or []), len(logprobs_in(each))) for each in self.pieces]

    @property
    def prompt_logprobs(self) -> list[dict[int, float]]:
        rows = self.pieces[0].get("prompt_logprobs") or []
        return [{int(k): entry["logprob"] for k, entry in (row or {}).items()} for row in rows]

    @property
    def message(self) -> tuple[str, str, list[Any]]:
        said = [piece.get("message") or piece.get("delta") or {} for piece in self.pieces]
        calls: dict[int, list[Any]] = {}
        for words in said:
            for place, call in enumerate(words.get("tool_calls") or []):
                calls.setdefault(call.get("index", place), []).append(call.get("function") or {})
        called = [(joined(c, "name"), loaded(joined(c, "arguments"))) for c in calls.values()]
        reasoning = joined(said, "reasoning").removeprefix("<think>").strip()
        return reasoning, joined(said, "content"), called

    def field(self, name: str) -> Any:
        group, _, key = name.partition(".")
        if group == "logprobs":
            given = (piece.get("logprobs") or {} for piece in self.pieces)
            return [value for logprobs in given for value in logprobs.get(key) or []]
        if group == "usage":
            return (self.parts[-1].get("usage") or {}).get(key)
        return self.pieces[0 if name == "prompt_token_ids" else -1].get(name)

    def implied(self, name: str, prompt_length: int) -> Any:
        """What the rest of the answer says that a field should be."""
        count = sum(len(answer.tokens) for answer in read(self.parts))
        names = [f"token_id:{token}" for token in self.tokens]
        rows = zip(self.tokens, self.logprobs, strict=False)
        return {
            "usage.completion_tokens": count,
            "usage.total_tokens": prompt_length + count,
            "index": self.place,
            "logprobs.tokens": names,
            "logprobs.token_logprobs": [row.get(token) for token, row in rows],
            "logprobs.text_offset": [len("".join(names[:n])) for n in range(len(names))],
        }[name]


def read(parts: list[Any]) -> list[Answer]:
    choices: dict[int, list[Any]] = {}
    for place, piece in enumerate(piece for part in parts for piece in part["choices"]):
        choices.setdefault(piece.get("index") if len(parts) > 1 else place, []).append(piece)
    return [Answer(parts, pieces, place) for place, pieces in enumerate(choices.values())]


def count_drafts(model: str) -> list[float]:
    def counters() -> list[float]:
        lines = [line.split() for line in send("/metrics").read().decode().splitlines()]
        names = [f"vllm:spec_decode_num_{kind}_tokens_total" for kind in ("draft", "accepted")]
        return [sum(float(w[-1]) for w in lines if w and w[0].startswith(name)) for name in names]

    before = counters()
    generate(model, STEPS)
    return [now - then for now, then in zip(counters(), before, strict=True)]
