"""What a script looks at in an answer that is only text."""

from .._model.kinds import Kind
from .._model.scenario import Finished
from .._oracles.mismatches import Mismatch
from .._oracles.request_result import RequestResult
from .._oracles.text_tokens import placed
from .._text_only.judge import is_another_choice
from .probes import Probe
from .snippets import observations as look


def text_probe_of(result: RequestResult, mismatch: Mismatch, tolerance: float) -> Probe | None:
    request, answer = result.response.request, result.response.outcome
    if not isinstance(answer, Finished):
        return None
    if mismatch.kind == Kind.WRONG_FINISH_REASON:
        return Probe("whether the finish reason is OpenAI's", look.has_a_known_ending, (), True)
    rerun = None if request.temperature else result.reference.rerun
    if mismatch.kind == Kind.WRONG_ENDING and (
        not rerun or is_another_choice(answer, rerun.finished)
    ):
        if mismatch.position is not None:
            stops = list(request.stop)
            return Probe(
                "stop strings that the text goes on after", look.stops_passed, (stops,), []
            )
        return Probe("tokens off the limit", look.tokens_off_the_limit, (request.max_tokens,), 0)
    if rerun is None:
        return None
    right, end = rerun.finished.completion, (mismatch.position or 0) + 1
    match mismatch.kind:
        case Kind.WRONG_TOKEN:
            return Probe("text", look.opening, (end,), right.text[:end])
        case Kind.WRONG_ENDING:
            names, expected = ("text", "finish_reason"), [right.text, right.finish_reason]
            return Probe("text and finish reason", look.attributes, names, expected)
        case Kind.MISSING_LOGPROBS:
            has_lists = any(each.piece.top for each in placed(rerun.finished))
            return Probe("text without logprobs", look.text_without_logprobs, (has_lists,), "")
        case Kind.WRONG_RAW_LOGPROBS:
            return _value(result.row_of(end - 1), answer, rerun.finished, tolerance)
    return None


def _value(row: int, answer: Finished, rerun: Finished, tolerance: float) -> Probe | None:
    own, right = (placed(each)[row].piece for each in (answer, rerun))
    pairs: list[tuple[float | None, float | None, str | None]] = [
        (own.logprob, right.logprob, None)
    ]
    pairs += [(own.top[text], value, text) for text, value in right.top.items() if text in own.top]
    for given, expected, text in pairs:
        if given is not None and expected is not None and abs(given - expected) > tolerance:
            allowed = float(f"{max(min(abs(given - expected) / 2, 0.5), tolerance):.2g}")
            what = f"the logprob of {text or right.text!r}"
            return Probe(what, look.logprob_of_text, (row, text), round(expected, 6), (), allowed)
    return None
