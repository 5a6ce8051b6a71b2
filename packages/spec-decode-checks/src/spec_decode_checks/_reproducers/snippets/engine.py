"""The part of a reproducer for a user's own `Engine`."""

import math
import pkgutil
from typing import Any

from ..._engines.script_data import ENGINE, MODEL, PARAMETERS, SETTINGS, SPECULATIVE_CONFIG


def start() -> Any:
    return pkgutil.resolve_name(ENGINE)(MODEL, SPECULATIVE_CONFIG, **SETTINGS)


def tokenize(engine: Any, text: str) -> list[int]:
    return list(engine.tokenize([text])[0])


def rows_of(tokens: Any, scores: Any) -> list[dict[int, float]]:
    rows = []
    for token, *row, own in zip(tokens, scores.ids, scores.values, scores.chosen, strict=False):
        entries = [*zip(*row, strict=True), *([] if math.isnan(own) else [(token, own)])]
        rows.append({int(each): float(value) for each, value in entries if each >= 0})
    return rows


class Answer:
    def __init__(self, engine: Any, fields: dict[str, Any], result: Any) -> None:
        assert hasattr(result, "tokens"), result
        self.result, self.prompt = result, fields["prompt"]
        self.tokens, self.text = list(map(int, result.tokens)), result.text
        self.finish_reason, self.drafts = result.finish_reason, result.drafts
        if fields.get("prompt_logprobs"):
            [self.scored] = engine.score([(self.prompt[:2], self.prompt[2:])], 20)

    @property
    def logprobs(self) -> list[dict[int, float]]:
        return [] if self.result.logprobs is None else rows_of(self.tokens, self.result.logprobs)

    @property
    def ranks(self) -> list[int]:
        return list(map(int, self.result.logprobs.ranks))

    @property
    def prompt_logprobs(self) -> list[dict[int, float]]:
        return [{}, {}, *rows_of(self.prompt[2:], self.scored)]


def generate(engine: Any, steps: list[Any]) -> list[list[Answer]]:
    request = pkgutil.resolve_name("spec_decode_checks:Request")  # the engine's own interface
    given = [PARAMETERS | step for step in steps]
    results = engine.generate([request(**fields | {"prompt_logprobs": None}) for fields in given])
    return [[Answer(engine, *pair)] for pair in zip(given, results, strict=True)]
