"""Rounds of generated scenarios, each recorded, judged and shrunk as a run is."""

import math
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ._checks._untargeted import UNTARGETED
from ._findings.causes import Cause
from ._model.errors import Unavailable, UsageError
from ._model.workload import Exploring, Progress, Workload
from ._report.report import Report
from ._report.rounds import Rounds
from ._search.explorer import Explorer
from ._session import Session, cut_short

# A round's recordings are held in memory, and its two boots are time in which nothing is tried.
_FIRST_SHARE, _GROWTH, _LARGEST_SHARE = 0.5, 2, 4


def explore(
    session: Session,
    workload: Workload,
    minutes: float,
    progress: Progress = lambda step, share: None,
    is_done: Callable[[Sequence[Cause]], bool] = lambda causes: False,
) -> Report:
    if not 0 < minutes < math.inf:
        raise UsageError(f"--minutes is {minutes}: give a number above 0")
    workload = replace(
        workload, checks=(UNTARGETED.name,), exploring=Exploring(minutes, workload.checks)
    )
    explorer, rounds = Explorer(workload), Rounds()
    start, share, overhead = time.monotonic(), _FIRST_SHARE, 0.0
    end = start + 60 * minutes

    def tell(step: str, _: float) -> None:
        found = len(session.triage.causes()) if step.startswith("starting") else None
        told = step if found is None else f"round {rounds.count + 1}, {found} found: {step}"
        progress(told, min((time.monotonic() - start) / (60 * minutes), 1))

    try:
        while True:
            began = time.monotonic()
            # The reference takes about as long again.
            explorer.allow(int(share * workload.sampled_tokens), (end - began - overhead) / 2)
            judged = session.compare(workload, tell, [explorer])
            overhead = max(time.monotonic() - began - 2 * explorer.seconds, 0)
            rounds.add(session.report(judged), judged)
            session.shrink(judged, tell)
            causes = session.triage.causes()
            explorer.avoid(causes, judged)
            is_over = end - time.monotonic() <= 1.2 * overhead or not explorer.seconds
            is_over |= bool(judged.candidate.unfinished) and session.is_a_server
            if is_over or is_done(causes):
                break
            share = min(share * _GROWTH, _LARGEST_SHARE)
    except (KeyboardInterrupt, Unavailable) as cause:
        if (found := session.so_far()) is None:
            raise
        report = rounds.total(found[0], explorer.coverage_so_far(), is_whole=False)
        raise cut_short(cause, session.hand_over(report, found[1], is_whole=False)) from None
    report = rounds.total(session.report(judged), explorer.coverage_so_far(), is_whole=True)
    return session.hand_over(report, judged)
