"""A cause as the report states it."""

from msgspec import UNSET
from msgspec.structs import replace

from .._findings.causes import Cause
from .._findings.comparison import Comparison
from .._findings.conditions import conditions
from .._findings.failures import Failure
from .._model.report import Excerpt, Finding
from .._model.scenario import submits
from .._model.text_only import as_text
from .._model.traits import stated
from .replay import replay_command

_BEFORE, _AFTER = 24, 8


def finding_of(cause: Cause, judged: Comparison) -> Finding:
    judged, is_text = judged.as_started(cause.smallest.started), judged.is_text
    smallest, at_home = cause.smallest, cause.at_home
    case, first = smallest.case, min(at_home, key=lambda failure: failure.size)
    requests = [submit.request for submit in submits(case.scenario)] if smallest.crash else []
    requests = requests if case.failing_request is None else [case.request]
    if is_text:
        requests = [replace(request, ignore_eos=False) for request in requests]
    prompts = [as_text(request.prompt) for request in requests if is_text]
    return Finding(
        id=cause.id,
        check=first.check,
        kind=smallest.mismatch.label,
        message=smallest.mismatch.message,
        count=len(at_home),
        requests=requests,
        position=smallest.mismatch.position,
        excerpt=_excerpt(smallest),
        traceback=smallest.crash.traceback if smallest.crash else "",
        replay=replay_command(judged.candidate, judged.reference, judged.thresholds, first.source),
        scenario=case.scenario,
        earlier=case.earlier or UNSET,
        needs=stated(cause.needs),
        conditions=conditions(cause),
        recurrence=cause.recurrence or UNSET,
        prompt=min(prompts, key=len) if prompts else UNSET,
        hunks=UNSET if cause.hunks is None else cause.hunks,
    )


def _excerpt(failure: Failure) -> Excerpt | None:
    position = failure.mismatch.position
    tokens = failure.result.response.tokens if failure.result else ()
    if position is None or not 0 <= position < len(tokens):
        return None
    prompt = failure.case.request.prompt
    texts = [failure.pieces.get(token, f"[{token}]") for token in prompt + tokens]
    at = len(prompt) + position
    start = max(at - _BEFORE, 0)
    return Excerpt(
        prompt=texts[start : len(prompt)],
        before=texts[max(start, len(prompt)) : at],
        token=texts[at],
        after=texts[at + 1 : at + 1 + _AFTER],
    )
