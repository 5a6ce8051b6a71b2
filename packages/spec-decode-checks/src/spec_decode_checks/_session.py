"""The course of a run: record both sides, judge, shrink, and hand over what was found."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ._blame import Blame
from ._checks._check import Check
from ._engines.crashes import was_running_the_model
from ._engines.launch import Launcher
from ._findings.causes import Cause
from ._findings.comparison import Comparison
from ._model.errors import EngineCrash, Unavailable, UsageError
from ._model.options import Options
from ._model.prompts import Prompts
from ._model.recording import CandidateRecording, ReferenceRecording
from ._model.scenario import Crashed, crash_in
from ._model.settings import Drawn
from ._model.workload import Progress, Thresholds, Workload
from ._reference import record_reference
from ._report.changed_code import with_changes
from ._report.known import entries_for, gone, with_known
from ._report.report import Report
from ._report.unfinished import as_unfinished, without_a_reference
from ._report.verdict import report_of
from ._reproducers.folder import ensure_folder, write_reproducers
from ._runner.candidate import record_candidate
from ._runner.identity import comparable
from ._runner.suspects import send_again
from ._search.replayer import Replayer
from ._search.triage import Triage
from ._sources.branch import Branch
from ._sources.cache import cached
from ._storage.known import KnownFile
from ._storage.recordings import encoded


class Interrupted(KeyboardInterrupt):
    def __init__(self, report: Report) -> None:
        self.report = report


class CutShort(UsageError):
    """An error, with what had been found before it."""

    def __init__(self, error: UsageError, report: Report) -> None:
        super().__init__(str(error))
        self.report = report


def cut_short(cause: KeyboardInterrupt | Unavailable, report: Report) -> BaseException:
    return CutShort(cause, report) if isinstance(cause, Unavailable) else Interrupted(report)


def _failed_start_of_both(candidate: CandidateRecording, error: BaseException | None) -> str | None:
    """Its signature, if it is a bug of the engine."""
    if candidate.identity or not (isinstance(error, EngineCrash) and was_running_the_model(error)):
        return None
    own = crash_in(candidate.scenario_runs[0].trace)
    return own.signature if own and own.is_like(Crashed(error.summary)) else None


@dataclass(frozen=True, kw_only=True)
class TriageOptions:
    """What is done with findings."""

    shrink_minutes: float = 0
    known: KnownFile | None = None
    update_known: bool = False
    reproducers: Path | None = None

    @classmethod
    def of(cls, options: Options) -> "TriageOptions":
        minutes, update_known = options["shrink_minutes"], options["update_known"]
        paths = options["known"], options["reproducers"]
        known, reproducers = (None if path is None else Path(path) for path in paths)
        if not 0 <= minutes < math.inf:
            raise UsageError(f"--shrink-minutes is {minutes}: give a number, or 0 not to shrink")
        if update_known and known is None:
            raise UsageError("--update-known has no file to write: add --known FILE")
        file = None if known is None else KnownFile(known, update_known)
        if reproducers is not None:
            ensure_folder(reproducers)
        return cls(
            shrink_minutes=minutes, known=file, update_known=update_known, reproducers=reproducers
        )

    def apply(
        self, report: Report, causes: Sequence[Cause], judged: Comparison, is_whole: bool = True
    ) -> Report:
        try:
            return self._applied(report, causes, judged, is_whole)
        except UsageError as error:
            raise CutShort(error, report) from None

    def _applied(
        self, report: Report, causes: Sequence[Cause], judged: Comparison, is_whole: bool
    ) -> Report:
        if (known := self.known) is not None:
            ended = gone(report, known.entries, judged) if is_whole else []
            remedy = "It was taken from" if self.update_known else "Take it from"
            notes = [
                f"The known finding {id_} is gone"
                + f" ({known.entries[id_].reason})" * bool(known.entries[id_].reason)
                + f". {remedy} {known.path}."
                for id_ in ended
            ]
            if self.update_known and is_whole:
                known.update(entries_for(report, judged), ended)
            report = with_known(replace(report, notes=[*report.notes, *notes]), known.entries)
        if self.reproducers is not None:
            report = write_reproducers(self.reproducers, report, causes, judged)
        return report


class Session:
    def __init__(
        self,
        reference: Launcher,
        candidate: Launcher,
        thresholds: Thresholds = Thresholds(),  # noqa: B008 - frozen
        prompts: Prompts = Prompts(),  # noqa: B008 - frozen
        triage_options: TriageOptions = TriageOptions(),
        log: Path | None = None,
        branch: Branch | None = None,
    ) -> None:
        self._reference, self._candidate = comparable(reference, candidate, thresholds)
        self.is_a_server = candidate.side.url is not None
        self._thresholds = thresholds
        self._prompts = prompts
        self._triage_options = triage_options
        self.log = log
        known, is_to_be_written = triage_options.known, bool(triage_options.reproducers)
        settled = known.entries if known and not is_to_be_written else ()
        # Kept apart, since a bug of the engine may not explain a failure of the change.
        minutes, listed = triage_options.shrink_minutes, known.entries if known else None
        self._triages: list[Triage | Blame] = [
            Blame(branch, prompts, minutes, listed) if branch else Triage(minutes, settled),
            Triage(minutes),
        ]
        self.branch, self._is_from_the_cache = branch, False
        self._drawn: Drawn = {}
        self.judged: Comparison | None = None
        self._of_candidate: CandidateRecording | None = None
        self._of_reference: ReferenceRecording | None = None

    @property
    def launchers(self) -> tuple[Launcher, Launcher]:
        return self._reference, self._candidate

    def causes(self) -> list[Cause]:
        return [cause for triage in self._triages for cause in triage.causes()]

    def compare(
        self, workload: Workload, progress: Progress, checks: Sequence[Check] | None = None
    ) -> Comparison:
        self._drawn = workload.exploring.drawn if workload.exploring else {}
        sides = [self._reference.as_the_reference(self._drawn), self._candidate.under(self._drawn)]
        candidate = record_candidate(
            sides[1],
            workload,
            self._prompts,
            lambda step, share: progress(step, share / 2),
            checks,
            keep=lambda recording: setattr(self, "_of_candidate", recording),
        )
        if any(crash_in(each.trace) for each in candidate.scenario_runs):
            sides[0] = self._reference.under(self._drawn)  # to see whether it crashes too
        record = partial(
            self._reference_for, candidate, lambda step, share: progress(step, (1 + share) / 2)
        )
        try:
            reference = record(sides[0])
        except Unavailable as error:
            if not (self._drawn and (shared := _failed_start_of_both(candidate, error.__cause__))):
                raise
            reference = record(self._reference)
            reference.shared_crashes.append(shared)
        # Acceptance is not held to the user's floor under other settings than theirs.
        thresholds = (
            replace(self._thresholds, min_acceptance=None) if self._drawn else self._thresholds
        )
        judged = Comparison(reference, candidate, thresholds)
        if judged.run.suspects and not judged.is_text and not candidate.unfinished:
            progress("both: rare spikes again, in other batches", 1)
            with suppress(EngineCrash, UsageError):  # they stay in doubt
                faults, fragile, untried = send_again(
                    sides[0], sides[1], judged.run, judged.identity
                )
                if faults:
                    judged = Comparison(reference, candidate, thresholds, repeated=faults)
                judged.run.may_be_faults = bool(fragile) or judged.run.may_repeat(untried)
        return self._keep(judged)

    def _reference_for(
        self, candidate: CandidateRecording, progress: Progress, launcher: Launcher
    ) -> ReferenceRecording:
        keep = partial(setattr, self, "_of_reference")
        record = partial(record_reference, launcher, candidate, progress, keep)
        if self.branch:
            self.branch.note_what_ran()
        if self.branch is None or candidate.workload.exploring:
            return record()
        digest = self.branch.reference_digest
        found = cached(ReferenceRecording, digest, launcher, candidate, record)
        recording, self._is_from_the_cache = found
        return recording

    def answers_as_its_base(self, progress: Progress) -> bool:
        """Whether the branch answered, bit for bit, what its base does with the same arguments."""
        assert self.branch
        assert self.judged
        base, candidate = self.branch.without(self.branch.edits), self.judged.candidate
        record = partial(record_candidate, base, candidate.workload, self._prompts, progress)
        of_base, _ = cached(
            CandidateRecording, self.branch.reference_digest, base, candidate, record
        )
        return encoded(of_base.scenario_runs) == encoded(candidate.scenario_runs)

    def under(self, settings: Drawn) -> "Session":
        """A new one with these on both sides. It leaves the file of known findings alone."""
        if self.branch:
            self.branch.start_over(settings)
        reference, candidate = (launcher.under(settings) for launcher in self.launchers)
        options = dataclasses.replace(self._triage_options, update_known=False)
        return Session(
            reference, candidate, self._thresholds, self._prompts, options, self.log, self.branch
        )

    def forget_the_round(self) -> None:
        self._of_candidate, self._of_reference = None, None

    def shrink(self, judged: Comparison, progress: Progress) -> None:
        for triage, failures in zip(
            self._triages, (judged.failures, judged.shared_failures), strict=True
        ):
            if failures:
                triage.shrink(Replayer(*self.launchers, judged, self._drawn), progress)

    def report(self, judged: Comparison) -> Report:
        return report_of(judged, self.causes())

    def so_far(self) -> tuple[Report, Comparison] | None:
        """After an interruption. None if no engine had said anything."""
        for triage in self._triages:
            triage.interrupt()
        candidate = self._of_candidate
        if candidate is None or candidate.identity is None:
            return (self.report(self.judged), self.judged) if self.judged else None
        # Its texts are read last, and an invariant may be one that it does not keep itself.
        reference = self._of_reference or without_a_reference(candidate, candidate.identity)
        reference = replace(reference, verified=reference.verified and bool(reference.noise))
        judged = self._keep(Comparison(reference, candidate, self._thresholds))
        return as_unfinished(self.report(judged)), judged

    def hand_over(self, report: Report, judged: Comparison, is_whole: bool = True) -> Report:
        notes = list(report.notes)
        if self._prompts.given is not None and self._prompts.file is None and report.findings:
            notes.append("To replay, save your prompts as JSON and add --prompts FILE.")
        if self._is_from_the_cache:
            notes.append("The reference's answers are from the cache.")
        if self.branch:
            report = with_changes(report, self.branch, judged, self._candidate.secrets)
        if self.log is not None:
            notes.append(f"Engine logs: {self.log}")
        causes = self.causes()
        return self._triage_options.apply(replace(report, notes=notes), causes, judged, is_whole)

    def _keep(self, judged: Comparison) -> Comparison:
        self._triages[0].add(judged.failures)
        self._triages[1].add(judged.shared_failures)
        self.judged, self._of_candidate, self._of_reference = judged, None, None
        return judged
