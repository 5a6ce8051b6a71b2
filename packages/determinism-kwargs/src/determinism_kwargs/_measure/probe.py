"""Measure each source of variance in an engine, and search for the settings that remove it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .. import _table
from .._merge import overlay
from .._profile import Setting
from .._secrets import Secrets
from .gaps import Gap, gap_between
from .investigation import ExperimentError, Investigation
from .search import NOTHING, Names
from .workload import Observation

# Each source of variance, and the settings that are most likely to remove it.
SOURCES = {
    "repeats": (_table.NO_SKINNY_GEMM,),
    "boots": (_table.NO_FLASHINFER_AUTOTUNE, _table.DETERMINISTIC_INDUCTOR),
    "batch": (_table.ONE_SEQUENCE,),
    "chunking": (_table.FIXED_CHUNKS,),
    "prefix_cache": (_table.NO_PREFIX_CACHE,),
}
# TF32 keeps 10 bits, which moves a logprob by a few thousandths.
_TF32_GAP = 1e-2


class Boot(Protocol):
    def __call__(
        self, engine_kwargs: Mapping[str, Any], env: Mapping[str, str], *, second: bool
    ) -> Observation: ...


@dataclass
class _Trial:
    gaps: dict[str, Gap]
    notes: dict[str, str]
    tokens_per_second: float | None
    held_equal: set[str] = field(default_factory=set)

    def counted(self) -> dict[str, float]:
        return {s: gap.logprob for s, gap in self.gaps.items() if s not in self.held_equal}

    def worst(self) -> float:
        return max(self.counted().values())


class Probe(Investigation):
    tool = "probe"

    def __init__(
        self,
        model: str,
        engine_kwargs: Mapping[str, Any],
        *,
        platform: str,
        candidates: Sequence[Setting],
        boot: Boot,
        tolerance: float,
        price_needless: bool = True,
    ) -> None:
        super().__init__(platform, candidates, engine_kwargs)
        self._model = model
        self._engine_kwargs = engine_kwargs
        self._boot = boot
        self._tolerance = tolerance
        self._price_needless = price_needless
        self._boots = 0
        self._trials: dict[Names, _Trial] = {}
        self._unpriced: dict[str, str] = {}

    def run(self) -> None:
        super().run()
        found = self._search.best
        if self._price_needless and found is not None and not self.error:
            for name in self._open:
                try:
                    if found | {name} not in self._trials:
                        self._measure(found | {name}, compare_boots=False)
                except ExperimentError as error:  # The answer stands without this price.
                    self._unpriced[name] = str(error)

    def _suffices(self, names: Names) -> bool:
        return not self._noisy(self._measure(names, compare_boots=True))

    def _measure(self, names: Names, *, compare_boots: bool) -> _Trial:
        first = self._observe(names, second=False)
        gaps = {source: Gap(*gap) for source, gap in first["gaps"].items()}
        trial = self._trials[names] = _Trial(gaps, first["skipped"], first["tokens_per_second"])
        if "chunking" in gaps and self._arguments(names).get(_table.FIXED_CHUNKS.name) is not None:
            trial.held_equal.add("chunking")
            trial.notes["chunking"] = "not counted: a fixed budget cuts prompts alike everywhere"
        # Settings that have failed already are not worth a second boot, but the baseline is.
        if compare_boots and not (names and self._noisy(trial)):
            second = self._observe(names, second=True)
            gaps["boots"] = gap_between(first["reference"], second["reference"])
        return trial

    def _observe(self, names: Names, *, second: bool) -> Observation:
        self.on_progress(f"Boot {self._boots + 1}: {self._spell(names)}{', again' * second}")
        self._boots += 1
        try:
            return self._boot(self._arguments(names), self._profile(names).env, second=second)
        except ExperimentError as error:
            advice = "Leave one out with --skip NAME" if names else "Check MODEL and its arguments"
            raise ExperimentError(f"With {self._spell(names)}, {error}\n{advice}.") from None

    def _arguments(self, names: Names) -> dict[str, Any]:
        return {
            "model": self._model,
            **overlay(self._engine_kwargs, self._profile(names).kwargs)[0],
        }

    def _noisy(self, trial: _Trial) -> list[str]:
        gaps = trial.counted()
        return [source for source in SOURCES if gaps.get(source, 0) > self._tolerance]

    def _guesses(self) -> list[Names]:
        if _table.BATCH_INVARIANT.name in self._open:  # Asked for by name, so it comes first.
            cures = {_table.BATCH_INVARIANT.name, _table.TRITON_ATTENTION.name}
        else:
            cures = {
                s.name for source in self._noisy(self._trials[NOTHING]) for s in SOURCES[source]
            }
        guesses = [frozenset(cures.intersection(self._open))]
        # TF32 alone can put float32 over the tolerance, and its cure costs less than the others.
        is_float32 = self._engine_kwargs.get("dtype") in ("float32", "float")
        if is_float32 and self._trials[NOTHING].worst() < _TF32_GAP:
            guesses.insert(0, frozenset({_table.NO_TF32.name}.intersection(self._open)))
        return guesses

    def _conclusion(self) -> str:
        before, limit = self._trials[NOTHING], f"the tolerance is {self._tolerance:g}"
        found = self._search.best
        if found is None:
            after = self._trials[frozenset(self._open)]
            return (
                f"Nothing suffices: with every candidate a gap of {after.worst():.2g} remains, in "
                f"{', '.join(self._noisy(after))}; {limit}. Add candidates with --try NAME=VALUE "
                "or --level batch-invariant."
            )
        if not found:
            return f"Nothing is needed: the largest gap is {before.worst():.2g}, and {limit}."
        return (
            f"Needed: {self._spell(found)}. The largest gap falls from {before.worst():.2g} "
            f"to {self._trials[found].worst():.2g}, and {limit}."
        )

    def _evidence(self, setting: Setting) -> dict[str, Any]:
        found = self._search.best
        without = having = None
        if found is not None and setting.name in self._open:
            without = self._trials.get(found - {setting.name})
            having = self._trials.get(found | {setting.name})
        ratio = None
        if without and having and without.tokens_per_second and having.tokens_per_second:
            ratio = round(having.tokens_per_second / without.tokens_per_second, 3)
        return {
            "gap_before": without and without.worst(),
            "gap_after": having and having.worst(),
            "throughput_ratio": ratio,
            "note": self._unpriced.get(setting.name) or self._replacement(setting),
        }

    def _replacement(self, setting: Setting) -> str | None:
        if setting.env or setting.name in self._given:
            return None
        clashes = overlay(self._engine_kwargs, {setting.name: setting.value})[1]
        replaced = ", ".join(f"{clash.path}={clash.given}" for clash in clashes)
        return f"Tried in place of {replaced} from --engine-kwargs." if clashes else None

    def _details(self) -> dict[str, Any]:
        return {
            "model": self._model,
            "engine_kwargs": Secrets().public(self._engine_kwargs),
            "tolerance": self._tolerance,
            "boots": self._boots,
            "trials": [
                {
                    "settings": self._in_order(names),
                    "gaps": {
                        s: trial.gaps[s].logprob if s in trial.gaps else None for s in SOURCES
                    },
                    "diverged": {s: gap.diverged for s, gap in trial.gaps.items() if gap.diverged},
                    "notes": trial.notes,
                    "tokens_per_second": trial.tokens_per_second,
                }
                for names, trial in self._trials.items()
            ],
        }
