"""An OpenAI-compatible server's part of a reproducer."""

from typing import Any

from .._script import parts_of


def ask(body: dict[str, Any]) -> Any:
    return parts_of("/v1/completions", body)


class Answer:
    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts
        self.choices = [choice for part in parts for choice in part.get("choices") or []]
        self.text = self.tokens = "".join(choice.get("text") or "" for choice in self.choices)

    @property
    def finish_reason(self) -> str:
        *_, reason = filter(None, (choice.get("finish_reason") for choice in self.choices))
        return "stop" if reason in ("eos_token", "stop_sequence") else str(reason)

    @property
    def length(self) -> int:
        *_, usage = filter(None, (part.get("usage") for part in self.parts))
        return int(usage["completion_tokens"])

    @property
    def text_tokens(self) -> list[Any]:
        """Each token's text, its logprob, and those of the likeliest."""
        found: list[Any] = []
        for given in (choice.get("logprobs") or {} for choice in self.choices):
            tokens = given.get("tokens") or []
            lists = given.get("top_logprobs") or [{}] * len(tokens)
            found += zip(tokens, given.get("token_logprobs") or [], lists, strict=False)
            for each in given.get("content") or []:
                best_last = reversed(each.get("top_logprobs") or [])
                listed = {other["token"]: other["logprob"] for other in best_last}
                found.append((each["token"], each["logprob"], listed))
        return found


def read(parts: list[Any]) -> list[Answer]:
    return [Answer(parts)]
