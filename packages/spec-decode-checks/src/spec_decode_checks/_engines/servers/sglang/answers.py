"""What SGLang's /generate answers, whole or as a stream."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ...._model.requests import Completion, Tokens
from ...._model.scores import IMPOSSIBLE, Scores
from ...answers import MalformedAnswer, completion_of

# A logprob, its token, and perhaps its text. Minus infinity comes as null.
_Entry = tuple[float | None, int, Any]
_Rows = list[list[_Entry] | None]


class Ending(msgspec.Struct):
    type: str
    matched: int | str | None = None
    message: str | None = None
    status_code: int | None = None


class Meta(msgspec.Struct):
    finish_reason: Ending | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    num_retractions: int | None = None
    input_token_logprobs: list[_Entry] = []
    input_top_logprobs: _Rows = []
    output_token_logprobs: list[_Entry] = []
    output_top_logprobs: _Rows = []
    spec_verify_ct: int = 0
    # How many verifications accepted no draft token, one, and so on.
    spec_correct_drafts_histogram: list[int] = []
    spec_accept_histogram: list[int] = []  # its name before 1.0


class Part(msgspec.Struct):
    output_ids: Tokens
    meta_info: Meta
    text: str = ""
    index: int = 0

    def after(self, earlier: "Part") -> "Part":
        """For a stream whose chunks hold only what is new."""
        old, new = earlier.meta_info, self.meta_info
        meta = msgspec.structs.replace(
            new,
            output_token_logprobs=old.output_token_logprobs + new.output_token_logprobs,
            output_top_logprobs=old.output_top_logprobs + new.output_top_logprobs,
        )
        return Part(
            earlier.output_ids + self.output_ids, meta, earlier.text + self.text, self.index
        )

    def completion(self, top: int | None, draft_length: int, chunks: Sequence[int]) -> Completion:
        meta = self.meta_info
        if meta.finish_reason is None:
            raise MalformedAnswer("the answer has no finish reason")
        histogram = meta.spec_correct_drafts_histogram or meta.spec_accept_histogram
        scores = None
        if top and meta.output_token_logprobs:
            scores = _scores(
                self.output_ids, meta.output_token_logprobs, meta.output_top_logprobs, top
            )
        return completion_of(
            Completion(
                tokens=self.output_ids,
                text=self.text,
                finish_reason=meta.finish_reason.type,
                logprobs=scores,
                drafts=tuple(
                    (draft_length, taken) for taken, n in enumerate(histogram) for _ in range(n)
                ),
                # A chunk is one step, unless the server fell behind and sent several as one.
                blocks=tuple(chunks) if len(chunks) > sum(histogram) > 0 else None,
            )
        )

    def prompt_scores(self, tokens: Tokens, top: int) -> Scores:
        """Of the prompt's last tokens. The first entry that it sends has no value."""
        meta, start = self.meta_info, -len(tokens) or None
        own, rows = meta.input_token_logprobs[1:], meta.input_top_logprobs[1:]
        return _scores(tokens, own[start:] if start else [], rows[start:] if start else [], top)

    def contradictions(self, prompt: Tokens) -> Iterator[tuple[str, str]]:
        meta = self.meta_info
        named = tuple(token for _, token, _ in meta.output_token_logprobs)
        for field, given, wanted in (
            ("prompt_tokens", meta.prompt_tokens, len(prompt)),
            ("completion_tokens", meta.completion_tokens, len(self.output_ids)),
            ("output_token_logprobs", named or self.output_ids, self.output_ids),
        ):
            if given != wanted:
                yield field, f"{field} has {given}, and the rest of the answer says {wanted}"


def _scores(tokens: Tokens, own: Sequence[_Entry], rows: _Rows, top: int) -> Scores:
    """The ids in `own` are not read: a prompt's has 0 for the vocabulary's last token."""

    def value(given: float | None) -> float:
        return IMPOSSIBLE if given is None else max(given, IMPOSSIBLE)

    listed = [{token: value(v) for v, token, _ in row or ()} for row in rows]
    for row, token, (logprob, _, _) in zip(listed, tokens, own, strict=False):
        row[token] = value(logprob)
    return Scores.from_mappings(tokens, listed, top)
