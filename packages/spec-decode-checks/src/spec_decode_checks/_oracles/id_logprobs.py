"""The logprobs of ids that a request names, set against the likeliest tokens of the reference."""

from collections.abc import Iterator

import numpy as np

from .._model.kinds import Kind
from .._model.recording import ReferenceAnswer
from .._model.requests import Request, Tokens, scored_prompt, unscored
from .._model.scenario import Finished
from .._model.scores import Scores, common_prefix, entry_gaps, first
from .gaps import own_scores
from .mismatches import Mismatch, Tolerances

OF_THE_OUTPUT, OF_THE_PROMPT = "logprob_token_ids", "prompt_logprob_token_ids"
# A flip between experts moves this many positions.
_SPIKES = 4


def missing_ids(request: Request, finished: Finished) -> Iterator[Mismatch]:
    for name, scores, tokens in (
        (OF_THE_OUTPUT, finished.id_scores, finished.completion.tokens),
        (OF_THE_PROMPT, finished.prompt_id_scores, scored_prompt(request)),
    ):
        if not (ids := getattr(request, name)) or request.n > 1:
            continue
        rows = [] if scores is None else scores.ids.tolist()
        if len(rows) != len(tokens):
            message = f"{len(tokens)} positions came with {len(rows)} rows for {name}"
            yield Mismatch(Kind.WRONG_FIELD, None, message, variant=name)
        elif other := [row for row, t in zip(rows, tokens, strict=True) if _differ(row, ids, t)]:
            message = f"{name} is {list(ids)}, and a position lists {other[0]}"
            yield Mismatch(Kind.WRONG_FIELD, None, message, variant=name)


def compared_ids(
    finished: Finished, reference: ReferenceAnswer
) -> dict[str, tuple[Scores, Scores]]:
    """By field, its values and the reference's, as far as the reference read the same tokens."""
    pairs, right = {}, reference.scores
    if right is None and reference.rerun is not None:
        rerun = reference.rerun.finished.completion
        shared = common_prefix(finished.completion.tokens, rerun.tokens)
        right = (scores := own_scores(rerun)) and first(scores, shared)
    for name, own, others in (
        (OF_THE_OUTPUT, finished.id_scores, right),
        (OF_THE_PROMPT, finished.prompt_id_scores, reference.prompt_scores),
    ):
        if own and others and (count := min(len(own), len(others))):
            pairs[name] = first(own, count), first(others, count)
    return pairs


def wrong_ids(
    request: Request, finished: Finished, reference: ReferenceAnswer, tolerances: Tolerances
) -> Iterator[Mismatch]:
    noise = tolerances.noise
    for name, (own, right) in compared_ids(finished, reference).items():
        gaps = np.where(own.ids >= 0, np.nan_to_num(entry_gaps(own, right), nan=np.inf), 0)
        off = int((gaps.max(axis=1) > noise.tolerance).sum())
        if gaps.max() > noise.ceiling or off > max(_SPIKES, len(own) / 2):
            position, column = map(int, np.unravel_index(gaps.argmax(), gaps.shape))
            place = position + unscored(request) * (name == OF_THE_PROMPT)
            message = (
                f"at position {place}, {tolerances.name(int(own.ids[position, column]))} is "
                f"{own.values[position, column]:.6f}, which is {gaps.max():.3g} or more from the "
                f"reference; the tolerance is {noise.tolerance:.2g}"
            )
            at = position if name == OF_THE_OUTPUT else None
            yield Mismatch(Kind.WRONG_FIELD, at, message, variant=name)


def _differ(row: list[int], ids: Tokens, emitted: int) -> bool:
    return bool(({*row} ^ {*ids}) - {emitted, -1})
