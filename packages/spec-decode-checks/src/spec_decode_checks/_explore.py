"""Rounds of generated scenarios, each recorded, judged and shrunk as a run is."""

import math
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ._checks._untargeted import UNTARGETED
from ._findings.causes import Cause
from ._model.errors import RefusedArguments, Unavailable, UsageError
from ._model.recording import START
from ._model.settings import Drawn, in_words
from ._model.workload import Exploring, Progress, Workload
from ._report.report import Report
from ._report.rounds import Rounds
from ._search.explorer import Explorer
from ._search.settings import SettingsDraw
from ._session import Session, cut_short

# A round's recordings are held in memory, and its two boots are time in which nothing is tried.
_FIRST_SHARE, _GROWTH, _LARGEST_SHARE = 0.5, 2, 4
# Where settings are drawn, more rounds try more of them.
_FIRST_WITH_SETTINGS, _SHARE_WITH_SETTINGS, _LEAST_SECONDS = 0.1, 0.4, 20
_MOST_NOTES = 5


def explore(
    session: Session,
    workload: Workload,
    minutes: float,
    progress: Progress = lambda step, share: None,
    is_done: Callable[[Sequence[Cause]], bool] = lambda causes: False,
) -> Report:
    if not 0 < minutes < math.inf:
        raise UsageError(f"--minutes is {minutes}: give a number above 0")
    exploring = Exploring(minutes, workload.checks)
    workload = replace(workload, checks=(UNTARGETED.name,), exploring=exploring)
    rounds, launchers = Rounds(), session.launchers
    explorer = Explorer(workload, any(launcher.side.url for launcher in launchers))
    varied = [launcher.side for launcher in launchers if launcher.settings]
    settings = SettingsDraw(launchers[1].settings, varied, workload.seed)
    start, overhead = time.monotonic(), 0.0
    share = _FIRST_WITH_SETTINGS if settings else _FIRST_SHARE
    end = start + 60 * minutes
    drawn: Drawn = {}
    notes: dict[str, str] = {}
    told: set[str] = set()

    def tell(step: str, _: float) -> None:
        found = len(session.causes()) if step.startswith("starting") else None
        line = step if found is None else f"round {rounds.count + 1}, {found} found: {step}"
        line += f", with {', '.join(in_words(drawn))}" * bool(
            drawn and step.endswith("the candidate")
        )
        progress(line, min((time.monotonic() - start) / (60 * minutes), 1))

    def total(latest: Report, is_whole: bool) -> Report:
        covered = explorer.coverage_so_far()
        covered += f" and {settings.count} values of settings" * bool(settings.count)
        latest = replace(latest, notes=[*latest.notes, *[*notes.values()][:_MOST_NOTES]])
        return rounds.total(latest, covered, is_whole)

    try:
        while True:
            began, tokens = time.monotonic(), int(share * workload.sampled_tokens)
            # The reference takes about as long again.
            seconds = (end - began - overhead) / 2
            seconds = min(seconds, max(_LEAST_SECONDS, overhead)) if drawn else seconds
            explorer.allow(tokens, seconds, drawn, settings.checks_for(drawn))
            own = replace(workload, exploring=replace(exploring, drawn=drawn))
            own = replace(own, quick=True) if drawn else own
            try:
                judged = session.compare(own, tell, [explorer])
            except UsageError as error:
                if not drawn:
                    raise
                session.forget_the_round()
                reason = launchers[1].secrets.mask(str(error)).partition("\n")[0]
                settings.refused(drawn, reason)
                if not isinstance(error, RefusedArguments):
                    notes[reason] = f"Not explored with {', '.join(in_words(drawn))}: {reason}"
            else:
                overhead = max(time.monotonic() - began - 2 * explorer.seconds, 0)
                rounds.add(session.report(judged), drawn, judged.run.has_signs_of_a_fault)
                session.shrink(judged, tell)
                if judged.candidate.identity:
                    settings.accepted(drawn)
                else:
                    at_the_start = (c for c in session.causes() if c.smallest.check == START)
                    settings.refused(drawn, " ".join(n for c in at_the_start for n in c.settings))
                for cause in session.causes():
                    if cause.id not in told:
                        told.add(cause.id)
                        tell(f"found {cause.id}", 0)
                explorer.avoid(session.causes())
                is_lost = bool(judged.candidate.unfinished) and session.is_a_server
                if is_lost or not (explorer.seconds or drawn) or is_done(session.causes()):
                    break
                settings.engine = settings.engine or judged.identity
            if end - time.monotonic() <= 1.2 * overhead:
                break
            drawn = settings.next()
            share = _SHARE_WITH_SETTINGS if settings else min(share * _GROWTH, _LARGEST_SHARE)
    except (KeyboardInterrupt, Unavailable) as cause:
        if (found := session.so_far()) is None:
            raise
        report = session.hand_over(total(found[0], is_whole=False), found[1], is_whole=False)
        raise cut_short(cause, report) from None
    return session.hand_over(total(session.report(judged), is_whole=True), judged)
