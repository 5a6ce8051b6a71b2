"""What a script looks at in an answer that is only text."""

from .._model.scenario import Finished
from .._oracles.judgement import Judgement
from .._oracles.problems import Problem
from .._oracles.spelled.judge import is_another_choice
from .._oracles.spelled.pieces import placed
from .probes import Probe


def text_probe_of(judgement: Judgement, problem: Problem, tolerance: float) -> Probe | None:
    request, answer = judgement.exchange.request, judgement.exchange.outcome
    if not isinstance(answer, Finished):
        return None
    if problem.kind == "wrong finish reason":
        got = 'answer.finish_reason in ("stop", "length")'
        return Probe("whether the finish reason is one of OpenAI's", got, "True")
    rerun = None if request.temperature else judgement.reference.rerun
    if problem.kind == "wrong ending" and (not rerun or is_another_choice(answer, rerun.finished)):
        if problem.position is not None:
            got = f"[stop for stop in {list(request.stop)} if stop in answer.text[:-1]]"
            return Probe("stop strings that the text goes on after", got, "[]")
        limit = request.max_tokens
        expected = f'{limit} if answer.finish_reason == "length" else min(answer.length, {limit})'
        return Probe("the number of tokens", "answer.length", expected)
    if rerun is None:
        return None
    right, end = rerun.finished.completion, (problem.position or 0) + 1
    match problem.kind:
        case "wrong token":
            return Probe("text", f"answer.text[:{end}]", repr(right.text[:end]))
        case "wrong ending":
            got = "(answer.text, answer.finish_reason)"
            return Probe("text and finish reason", got, repr((right.text, right.finish_reason)))
        case "missing logprobs":
            has_lists = any(each.piece.top for each in placed(rerun.finished))
            has = "listed" if has_lists else "value is not None"
            got = f'"".join(text for text, value, listed in answer.pieces if {has})'
            return Probe("the text that has logprobs", f"{got}[:{len(right.text)}]", "answer.text")
        case "wrong raw_logprobs":
            return _value(judgement.row_of(end - 1), answer, rerun.finished, tolerance)
    return None


def _value(row: int, answer: Finished, rerun: Finished, tolerance: float) -> Probe | None:
    own, right = (placed(each)[row].piece for each in (answer, rerun))
    pairs = [(own.logprob, right.logprob, f"answer.pieces[{row}][1]", right.text)]
    pairs += [
        (own.top[text], value, f'answer.pieces[{row}][2].get({text!r}, float("-inf"))', text)
        for text, value in right.top.items()
        if text in own.top
    ]
    for given, expected, got, text in pairs:
        if given is not None and expected is not None and abs(given - expected) > tolerance:
            allowed = float(f"{max(min(abs(given - expected) / 2, 0.5), tolerance):.2g}")
            return Probe(f"the logprob of {text!r}", got, f"{expected:.6f}", (), allowed)
    return None
