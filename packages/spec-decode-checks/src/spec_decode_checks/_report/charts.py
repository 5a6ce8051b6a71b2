"""The geometry of the page's charts. The template draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._model.report import Acceptance, Coverage, NoiseFloor, Sampling

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 430, 16, 190
_MOST_CHECKS = 4


@dataclass
class Chart:
    title: str
    x_label: str
    y_label: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    series: list[str]
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    bars: list[tuple[int, float, float, float, str]] = field(default_factory=list)
    lines: list[tuple[int, Sequence[tuple[float, float]]]] = field(default_factory=list)
    whiskers: list[tuple[float, float, float]] = field(default_factory=list)
    limit_x: tuple[float, str] | None = None
    limit_y: tuple[float, str] | None = None

    def x(self, value: float) -> float:
        return _scaled(value, self.x_range, _LEFT, _RIGHT)

    def y(self, value: float) -> float:
        return _scaled(value, self.y_range, _BOTTOM, _TOP)


def _scaled(value: float, span: tuple[float, float], start: float, end: float) -> float:
    share = min(max((value - span[0]) / (span[1] - span[0]), 0), 1)
    return round(start + share * (end - start), 1)


def _percent_ticks() -> list[tuple[float, str]]:
    return [(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)]


def failure_chart(coverage: Coverage) -> Chart | None:
    """The others can look clean, as they do for a wrong ending."""
    if not (most := list((coverage.failed_requests or {}).items())[:_MOST_CHECKS]):
        return None
    chart = Chart(
        "Requests that failed", "check", "share of its requests", (0, len(most)), (0, 1), []
    )
    chart.y_ticks = _percent_ticks()
    for place, (check, (failed, total)) in enumerate(most):
        chart.x_ticks.append((place + 0.5, check))
        height, label = max(failed / total, 0.015), f"{failed:,} of {total:,}"
        chart.bars.append((2, place + 0.3, place + 0.7, height, label))
    return chart


def gap_chart(noise: NoiseFloor) -> Chart:
    sides = (noise.reference_decades, noise.candidate_decades)
    low, high = -5, max([2, *sides[0], *sides[1]])
    ticks = [(n, f"{noise.tolerance * 10.0**n:.0e}") for n in range(low + 1, high + 1, 2)]
    chart = Chart(
        "Logprob gaps against the noise floor",
        "largest gap at a position",
        "share of positions",
        (low, high),
        (0, 1),
        ["reference against itself", "candidate against reference"],
        x_ticks=[(low, "0"), *ticks],
        y_ticks=_percent_ticks(),
        limit_x=(0, "tolerance"),
    )
    for series, counts in enumerate(sides):
        for decade, count in counts.items():
            start = decade - 0.92 + 0.43 * series
            # One position beyond the tolerance is a fault, so it must stay visible.
            height = max(count / sum(counts.values()), 0.015)
            chart.bars.append((series, start, start + 0.41, height, f"{count:,} positions"))
    return chart


def acceptance_chart(rates: dict[str, Acceptance]) -> Chart | None:
    if not (rates := {name: rate for name, rate in rates.items() if rate.by_position}):
        return None
    length = max(len(rate.by_position) for rate in rates.values())
    chart = Chart(
        "Acceptance by position",
        "draft position, with 95% intervals",
        "share of verifications",
        (0, length),
        (0, 1),
        list(rates),
        x_ticks=[(n + 0.5, str(n + 1)) for n in range(0, length, math.ceil(length / 12))],
        y_ticks=_percent_ticks(),
    )
    width = 0.7 / len(rates)
    for series, rate in enumerate(rates.values()):
        for position, estimate in enumerate(rate.by_position):
            start = position + 0.15 + width * series
            label = f"{estimate.value:.1%}"
            chart.bars.append((series, start, start + 0.95 * width, estimate.value, label))
            chart.whiskers.append((start + 0.475 * width, estimate.low, estimate.high))
    return chart


def evidence_chart(sampling: Sampling) -> Chart | None:
    points = [point for curve in sampling.evidence.values() for point in curve]
    if not points:
        return None
    tokens = max(count for count, _ in points)
    high = 4 * math.ceil(min(max(sampling.alarm, *(value for _, value in points)), 400) / 4)
    low = -max(high // 4, 4)
    return Chart(
        "Evidence against the sampler",
        "sampled tokens",
        "evidence (log10)",
        (0, tokens),
        (low, high),
        [f"requests {name}" for name in sampling.evidence],
        x_ticks=[(tokens * n / 4, f"{tokens * n // 4:,}") for n in range(5)],
        y_ticks=[(value, str(value)) for value in (low, 0, high // 2, high)],
        lines=[(n, [(0, 0), *curve]) for n, curve in enumerate(sampling.evidence.values())],
        limit_y=(sampling.alarm, "alarm"),
    )
