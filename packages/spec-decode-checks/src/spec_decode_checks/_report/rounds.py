"""The rounds of an exploration as one report."""

from msgspec.structs import replace

from .._checks._untargeted import UNTARGETED
from .._model.report import Bounds, Row
from .._model.settings import Drawn, in_words
from .report import Report
from .wording import MAY_HIDE, bounds_phrase, emulation_limits

_COUNTS = ("tokens", "accepted", "rejected", "bonus")


class Rounds:
    def __init__(self) -> None:
        self._reports: list[Report] = []
        self._with_the_users_settings: list[Report] = []
        self._doubts: dict[str, Row] = {}

    @property
    def count(self) -> int:
        return len(self._reports)

    def add(self, report: Report, drawn: Drawn, has_signs_of_a_fault: bool) -> None:
        """Other rounds make up for what one could not try, but do not explain what it saw."""
        self._reports.append(report := replace(report, findings=[]))
        self._with_the_users_settings += [] if drawn else [report]
        where = f"; seen with {', '.join(in_words(drawn))}" * bool(drawn)
        for row in report.checks if has_signs_of_a_fault else ():
            if row.status == "inconclusive":
                self._doubts.setdefault(row.name, replace(row, detail=row.detail + where))

    def total(self, latest: Report, explored: str, is_whole: bool) -> Report:
        """`latest` has all findings. The other figures are those of the largest round."""
        if not self._reports:
            return latest
        largest, as_given = _largest(self._reports), _largest(self._with_the_users_settings)
        counts = {name: sum(getattr(r.coverage, name) for r in self._reports) for name in _COUNTS}
        reached = [report.bounds for report in self._reports if report.bounds]
        # A later round may have used more references.
        outdated = emulation_limits(largest.environment)
        limits = largest.bounds.not_tested if largest.bounds else []
        limits = [limit for limit in limits if limit not in outdated]
        bounds = Bounds(
            longest_prompt=max(each.longest_prompt for each in reached),
            longest_output=max(each.longest_output for each in reached),
            not_tested=[*limits, *emulation_limits(latest.environment)],
            unit=reached[0].unit,
        )
        # Unlike the other rows, that of acceptance knows nothing of earlier rounds.
        lasting = (*latest.checks, *map(_acceptance, self._with_the_users_settings))
        failed = {row.name: row for row in lasting if row.status == "failed"}
        doubted = {row.name: row for row in latest.checks if row.detail == MAY_HIDE}
        rows = {row.name: row for row in (*largest.checks, _acceptance(as_given))}
        rows |= self._doubts | doubted | failed
        own, rounds = rows[UNTARGETED.name], f"{self.count} round" + "s" * (self.count > 1)
        if own.status in ("passed", "failed"):
            kinds = f"{own.detail}; " * (own.status == "failed")
            rows[own.name] = Row(own.name, own.status, f"{kinds}{explored}, in {rounds}")
        verdict, reason = largest.verdict, largest.reason
        if failed:
            verdict, reason = "broken", f"failed: {', '.join(failed)}"
        elif doubted:
            verdict, reason = "inconclusive", MAY_HIDE
        elif not is_whole:
            verdict, reason = "inconclusive", f"interrupted after {rounds} without a finding"
        elif verdict == "lossless" and (
            unsure := [row for row in rows.values() if row.status == "inconclusive"]
        ):
            verdict, reason = "inconclusive", f"{unsure[0].name}: {unsure[0].detail}"
        elif verdict == "lossless":
            reason = f"no difference beyond noise in {rounds}, with {bounds_phrase(bounds)}"
        return replace(
            largest,
            verdict=verdict,
            reason=reason,
            checks=list(rows.values()),
            findings=latest.findings,
            acceptance=as_given.acceptance,
            coverage=replace(largest.coverage, **counts),
            bounds=bounds,
            environment=latest.environment,
            notes=latest.notes,
            engine_bugs=latest.engine_bugs,
        )


def _largest(reports: list[Report]) -> Report:
    return max(reports, key=lambda r: (r.verdict != "inconclusive", r.coverage.tokens))


def _acceptance(report: Report) -> Row:
    return next(row for row in report.checks if row.name == "acceptance")
