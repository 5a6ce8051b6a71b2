"""Many failures become few causes. A cause explains each failure that has all that it needs."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .._checks import EVERY_CHECK
from .._model.kinds import MAY_SKEW, OF_A_FIELD, Kind
from .._model.report import Hunk, Recurrence
from .._model.settings import SPECULATIVE, Drawn
from .._model.traits import AMBIENT, LATE_ARRIVAL, NEIGHBOURS, Traits, stated
from .._oracles.lookup import Place
from .failures import Failure

_LONGEST_ID = 100
_SURE_SHARE = 0.75
# A parameter that is misapplied shows as each of these, and is reported as the first.
_CHOICES = (Kind.WRONG_TOKEN, Kind.FORBIDDEN_TOKEN, Kind.WRONG_DISTRIBUTION)
_PLAIN_TO_SEE = (Kind.MALFORMED_LOGPROBS, Kind.WRONG_ENDING)
_RUN_ORDER = {name: place for place, name in enumerate(EVERY_CHECK)}


@dataclass(eq=False)
class Cause:
    needs: Traits
    smallest: Failure
    failures: list[Failure] = field(default_factory=list)
    # Of the failures that no other cause explains.
    places: list[Place | None] = field(default_factory=list)
    is_shrunk: bool = False
    has_fewest_settings: bool = False
    reference_has_it: bool = False  # once it is sent the shrunk scenario
    needs_its_own_repeat: bool = False  # in a fresh engine it is right, until it has been sent
    spare: Traits = frozenset()  # what shrinking took away
    recurrence: Recurrence | None = None
    remark: str = ""  # why it is not smaller
    twins: list["Cause"] = field(default_factory=list)  # the same fault, with another symptom
    hunks: list[Hunk] | None = None  # of a branch: without them it is gone. Empty: the base has it

    @property
    def recurs_surely(self) -> bool:
        """Enough so that its absence in a few tries says something."""
        if self.recurrence is None:
            return self.is_shrunk and not self.smallest.case.scenario
        return self.recurrence.times >= _SURE_SHARE * self.recurrence.tries

    def is_like(self, failure: Failure) -> bool:
        if failure.is_of_the_whole_run:
            return failure.kind == self.smallest.kind
        return failure.symptom == self.smallest.symptom and self._reaches(failure)

    def _reaches(self, failure: Failure) -> bool:
        # A drawn setting can make a request wait in the queue, and so join the batch late.
        may_be_late = bool(failure.drawn) and NEIGHBOURS in failure.traits
        needs = self.needs - {LATE_ARRIVAL} if may_be_late else self.needs
        has_all = needs <= failure.traits and self.settings.keys() <= failure.drawn.keys()
        return has_all and not failure.worse_with(self.needs)

    @property
    def is_shared(self) -> bool:
        return self.reference_has_it or self.smallest.is_shared

    @property
    def settings(self) -> Drawn:
        """Those of a round of `explore` that it is known to need."""
        return self.smallest.drawn if self.has_fewest_settings else {}

    def explains(self, failure: Failure) -> bool:
        """Also where it shows in another way."""
        kind = self.smallest.kind
        if self.is_like(failure) or any(twin.explains(failure) for twin in self.twins):
            return True
        if failure.goes_with == self.needs and kind in MAY_SKEW:
            return True
        follows = kind == Kind.WRONG_RAW_LOGPROBS and failure.may_be_of_logprobs
        follows |= bool(self.needs) and kind in _CHOICES[:2] and failure.kind in _CHOICES
        return follows and self._reaches(failure)

    @property
    def is_at_the_bonus(self) -> bool:
        return bool(self.places) and all(place and place.is_bonus for place in self.places)

    @property
    def id(self) -> str:
        """Of nothing that a seed, a prompt or the wording of a message could change."""
        kind, variant = self.smallest.symptom
        if kind == Kind.WRONG_DISTRIBUTION and self.needs:
            variant = ""  # its direction may depend on the parameter's value
        opening = [kind.format(variant)] if kind in OF_A_FIELD else [kind, variant]
        settings = sorted(name.removeprefix(SPECULATIVE) for name in self.settings)
        words = [*opening, *stated(self.needs), "bonus" * self.is_at_the_bonus, *settings]
        name = "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))
        if len(name) <= _LONGEST_ID:
            return name
        return f"{name[: _LONGEST_ID - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    @property
    def at_home(self) -> list[Failure]:
        """Its failures in the check that is about what it needs, or else in the first."""

        def distance(failure: Failure) -> tuple[bool, bool, int]:
            check = EVERY_CHECK.get(failure.check)
            is_about = check is not None and check.parameters & self.needs
            return (
                bool(failure.mismatch.duplicate_of),
                not is_about,
                _RUN_ORDER.get(failure.check, -1),
            )

        failures = [*filter(self.is_like, self.failures)] or [self.smallest]
        home = min(failures, key=distance)
        return [failure for failure in failures if distance(failure) == distance(home)]


def with_estimates(causes: Sequence[Cause], failures: Sequence[Failure]) -> list[Cause]:
    """Give each failure to its causes. For the rest, guess causes from what they share."""
    kept: list[Cause] = []
    _add_the_distinct(kept, causes, failures)
    _add_the_distinct(kept, estimates(unexplained(kept, failures)), failures)
    for cause in kept:
        cause.failures = [failure for failure in failures if cause.explains(failure)]
    for cause in kept:
        others = [other for other in kept if other is not cause]
        own = {*unexplained(others, filter(cause.is_like, cause.failures)), cause.smallest}
        # A tally's place was chosen, and not observed.
        cause.places = [] if cause.smallest.tally else [failure.place for failure in own]
    return list({cause.id: cause for cause in reversed(kept)}.values())[::-1]


def unexplained(causes: Sequence[Cause], failures: Iterable[Failure]) -> list[Failure]:
    return [f for f in failures if not any(cause.explains(f) for cause in causes)]


def estimates(failures: Sequence[Failure]) -> list[Cause]:
    """Failures that have any trait in common are taken to need just what they have in common."""
    causes: list[Cause] = []
    for failure in sorted(failures, key=lambda failure: failure.size):
        own = failure.traits - AMBIENT
        alike = (cause for cause in causes if cause.smallest.symptom == failure.symptom)
        sharing = (cause for cause in alike if cause.needs & own or not cause.needs)
        cause = next((c for c in sharing if not failure.worse_with(c.needs & own)), None)
        if cause is None:
            causes.append(cause := Cause(own, failure))
        cause.needs &= own
        cause.failures.append(failure)
    for cause in causes:
        cause.smallest = min(cause.at_home, key=lambda failure: failure.size)
        cause.reference_has_it = all(failure.reference_has_it for failure in cause.failures)
    return causes


def _add_the_distinct(
    kept: list[Cause], causes: Iterable[Cause], failures: Sequence[Failure]
) -> None:
    def plainness(cause: Cause) -> tuple[object, ...]:
        kind = cause.smallest.kind
        rank = _CHOICES.index(kind) if kind in _CHOICES else -1
        return (
            kind not in _PLAIN_TO_SEE,
            kind != Kind.WRONG_RAW_LOGPROBS,
            len(cause.needs) + len(cause.settings),
            rank,
            cause.smallest.symptom,
            cause.smallest.size,
        )

    for cause in sorted(causes, key=plainness):
        example = cause.smallest
        own = [*filter(cause.is_like, failures)] or [example]
        cause.twins = []
        if twin := next((other for other in kept if _are_twins(other, cause, failures)), None):
            twin.twins.append(cause)
        elif example.tally or (
            unexplained(kept, own) and not any(covers(other, cause) for other in kept)
        ):
            kept.append(cause)


def _are_twins(cause: Cause, other: Cause, failures: Sequence[Failure]) -> bool:
    """The other needs the same, and shows only in tokens at which this one does."""

    def tokens(some: Cause) -> set[object]:
        return {
            (f.case.request.prompt, f.result.response.tokens, f.mismatch.position)
            if f.result
            else f
            for f in filter(some.is_like, failures)
        }

    if other.smallest.tally:
        return cause.explains(other.smallest)
    return cause.needs == other.needs and bool(shown := tokens(other)) and shown <= tokens(cause)


def covers(cause: Cause, other: Cause) -> bool:
    is_wider = cause.smallest.symptom == other.smallest.symptom and cause.needs <= other.needs
    is_wider &= cause.settings.keys() <= other.smallest.drawn.keys()
    return is_wider and not other.smallest.worse_with(cause.needs) & other.needs
