"""The drop-in comparison for tests that already hold two engines' outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_SHOWN = 10


class _Tolerance(NamedTuple):
    absolute: float
    relative: float

    def allows(self, a: float, b: float) -> bool:
        return math.isclose(a, b, abs_tol=self.absolute, rel_tol=self.relative)

    def is_tie(self, a: float, b: float) -> bool:
        return math.isclose(a, b, abs_tol=self.absolute, rel_tol=0)


def assert_logprobs_match(
    reference_outputs: Sequence[Any],
    candidate_outputs: Sequence[Any],
    *,
    tolerance: float = 1e-3,
    relative_tolerance: float = 0.0,
) -> None:
    """Assert that two lists of vLLM `RequestOutput`s agree in tokens and in their logprobs.

    Tokens must be equal, and so must each entry's `decoded_token`. A logprob may be off by either
    tolerance. Ranks and order may differ only between tokens whose logprobs lie within `tolerance`
    of each other. The default suits float32 without TF32 (TRITON_F32_DEFAULT=ieee); `check()`
    measures what suits yours. Input with nothing to compare raises ValueError.
    """
    __tracebackhide__ = True
    for name, value in (("tolerance", tolerance), ("relative_tolerance", relative_tolerance)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} is {value}: pass a finite number, 0 or more")
    limit = _Tolerance(tolerance, relative_tolerance)
    if len(reference_outputs) != len(candidate_outputs):
        raise ValueError(
            f"the reference has {len(reference_outputs)} outputs and the candidate "
            f"{len(candidate_outputs)}: give both engines the same requests"
        )
    if not reference_outputs:
        raise ValueError("there are no outputs to compare: generate at least one request")
    mismatches = [
        f"request {index}, {mismatch}"
        for index, pair in enumerate(zip(reference_outputs, candidate_outputs, strict=True))
        for mismatch in _request_mismatches(index, *pair, limit)
    ]
    if mismatches:
        more = [f"... and {len(mismatches) - _SHOWN} more"] if len(mismatches) > _SHOWN else []
        allowed = f"{tolerance:g}" + (f" or {relative_tolerance:.2%}" if relative_tolerance else "")
        heading = f"the candidate differs from the reference (tolerance {allowed}):"
        raise AssertionError("\n  ".join([heading, *mismatches[:_SHOWN], *more]))


def _request_mismatches(
    index: int, reference: Any, candidate: Any, limit: _Tolerance
) -> Iterator[str]:
    if list(reference.prompt_token_ids or ()) != list(candidate.prompt_token_ids or ()):
        raise ValueError(f"request {index} has different prompts: pass both lists in one order")
    if not reference.outputs or len(reference.outputs) != len(candidate.outputs):
        raise ValueError(
            f"request {index} has {len(reference.outputs)} completions from the reference and "
            f"{len(candidate.outputs)} from the candidate: use the same `n`, at least 1"
        )
    for number, (of_reference, of_candidate) in enumerate(
        zip(reference.outputs, candidate.outputs, strict=True)
    ):
        if not of_reference.token_ids or not of_reference.logprobs:
            raise ValueError(
                f"request {index} has no tokens or no logprobs from the reference: "
                "generate with SamplingParams(logprobs=N)"
            )
        prefix = f"completion {number}, " if len(reference.outputs) > 1 else ""
        yield from (
            prefix + text for text in _completion_mismatches(of_reference, of_candidate, limit)
        )


def _completion_mismatches(reference: Any, candidate: Any, limit: _Tolerance) -> Iterator[str]:
    for side, output in (("reference", reference), ("candidate", candidate)):
        if len(output.logprobs or ()) != len(output.token_ids):
            yield (
                f"the {side} has logprobs for {len(output.logprobs or ())} "
                f"of {len(output.token_ids)} tokens"
            )
            return
    steps = zip(reference.token_ids, candidate.token_ids, strict=False)
    for position, (expected, emitted) in enumerate(steps):
        of_reference, of_candidate = reference.logprobs[position], candidate.logprobs[position]
        if expected != emitted:
            yield (
                f"position {position}: the reference chose {_scored(expected, of_reference)}, "
                f"the candidate {_scored(emitted, of_candidate)}"
            )
            return  # from here on the two continue different texts
        entries = list(_entry_mismatches(expected, of_reference, of_candidate, limit))
        for mismatch in entries or _list_mismatches(expected, of_reference, of_candidate, limit):
            yield f"position {position}, {mismatch}"
    if len(reference.token_ids) != len(candidate.token_ids):
        yield (
            f"position {min(len(reference.token_ids), len(candidate.token_ids))}: the reference "
            f"has {len(reference.token_ids)} tokens, the candidate {len(candidate.token_ids)}"
        )


def _entry_mismatches(
    emitted: int, reference: Mapping[int, Any], candidate: Mapping[int, Any], limit: _Tolerance
) -> Iterator[str]:
    def tied_at_rank(entries: Mapping[int, Any], rank: int | None, logprob: float) -> bool:
        return any(e.rank == rank and limit.is_tie(e.logprob, logprob) for e in entries.values())

    for token in {**reference, **candidate}:
        a, b = reference.get(token), candidate.get(token)
        if a is None or b is None:
            entry, others = (
                (reference[token], candidate) if b is None else (candidate[token], reference)
            )
            if token == emitted or not tied_at_rank(others, entry.rank, entry.logprob):
                side = "reference" if b is None else "candidate"
                yield f"{_scored(token, {token: entry})}: only the {side} lists it"
            continue
        if _text(a) != _text(b):
            yield f"token {token}: decoded_token {_text(a)!r} against {_text(b)!r}"
        if not limit.allows(a.logprob, b.logprob):
            yield f"{_named(token, reference)}: logprob {a.logprob:.6f} against {b.logprob:.6f}"
        elif a.rank != b.rank and not (
            tied_at_rank(reference, b.rank, a.logprob) or tied_at_rank(candidate, a.rank, b.logprob)
        ):
            yield f"{_named(token, reference)}: rank {a.rank} against {b.rank}"


def _list_mismatches(
    emitted: int, reference: Mapping[int, Any], candidate: Mapping[int, Any], limit: _Tolerance
) -> Iterator[str]:
    # The emitted token is always listed, so its tie at the edge can make a list one longer.
    longer = max(reference, candidate, key=len)
    ties = emitted in longer and sum(
        limit.is_tie(entry.logprob, longer[emitted].logprob) for entry in longer.values()
    )
    if abs(len(reference) - len(candidate)) > (1 if ties > 1 else 0):
        yield f"{len(reference)} tokens listed against {len(candidate)}"
    # vLLM's server takes the first entries for the best.
    pairs = zip(reference.values(), candidate.values(), strict=False)
    if not all(limit.allows(a.logprob, b.logprob) for a, b in pairs):
        yield f"tokens listed in the order {list(reference)} against {list(candidate)}"


def _text(entry: Any) -> str | None:
    return getattr(entry, "decoded_token", None)


def _named(token: int, entries: Mapping[int, Any]) -> str:
    text = _text(entries.get(token))
    return f"token {token}" if text is None else f"token {token} {text!r}"


def _scored(token: int, entries: Mapping[int, Any]) -> str:
    value = f" (logprob {entries[token].logprob:.6f})" if token in entries else ""
    return _named(token, entries) + value
