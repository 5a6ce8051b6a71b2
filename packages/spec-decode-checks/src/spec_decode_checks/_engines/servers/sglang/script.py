"""SGLang's part of a reproducer."""

import json
from collections.abc import Iterator
from typing import Any

from .._script import parts_of, send


def tokenize(model: str, text: str) -> list[int]:
    return list(json.load(send("/tokenize", {"model": model, "prompt": text}))["tokens"])


def ask(fields: dict[str, Any]) -> Iterator[Any]:
    """Yield parts, of which each holds all that its choice has said so far."""
    outer = "input_ids stream lora_path return_logprob top_logprobs_num logprob_start_len"
    del fields["model"]
    body = {name: fields.pop(name) for name in outer.split() if name in fields}
    body["sampling_params"] = {"sampling_seed": fields.pop("seed"), **fields}
    settings = json.load(send("/server_info")) if body.get("stream") else {}
    latest: dict[int, Any] = {}
    for part in parts_of("/generate", body):
        if "error" in part or (part["meta_info"]["finish_reason"] or {}).get("type") == "abort":
            raise RuntimeError(part)
        if settings.get("incremental_streaming_output") and (
            old := latest.get(part.get("index", 0))
        ):
            part |= {name: old[name] + part[name] for name in ("output_ids", "text")}
            for name in ("output_token_logprobs", "output_top_logprobs"):
                meta = part["meta_info"]
                meta[name] = old["meta_info"].get(name, []) + meta.get(name, [])
        if body.get("stream"):
            latest[part.setdefault("index", 0)] = part
        yield part | {"prompt": body["input_ids"]}


class Answer:
    def __init__(self, part: Any) -> None:
        self.prompt, self.meta = part["prompt"], part["meta_info"]
        self.tokens, self.text = part["output_ids"], part.get("text")
        self.finish_reason = (self.meta["finish_reason"] or {}).get("type")

    def rows(self, tokens: list[int], side: str) -> list[dict[int, float]]:
        own, listed = (self.meta.get(f"{side}_{kind}_logprobs", []) for kind in ("token", "top"))
        columns = zip(tokens, own, listed, strict=False)
        rows = ([*(row or []), (mine[0], token, None)] for token, mine, row in columns)
        return [{token: value for value, token, _ in row if value is not None} for row in rows]

    @property
    def logprobs(self) -> list[dict[int, float]]:
        return self.rows(self.tokens, "output")

    @property
    def prompt_logprobs(self) -> list[dict[int, float]]:
        return self.rows(self.prompt, "input")

    @property
    def drafts(self) -> list[list[int]]:
        return [[self.meta.get(f"spec_num_{kind}_drafts", 0) for kind in ("proposed", "correct")]]


def read(parts: list[Any]) -> list[Answer]:
    latest = {part.get("index", place): part for place, part in enumerate(parts)}
    return [Answer(part) for part in latest.values()]
