"""What a cause needs and what it does not, in one sentence."""

from collections.abc import Iterator

from .._model import traits
from .._model.kinds import DRAWN
from .._model.requests import PARAMETERS
from .._model.settings import in_words
from .causes import Cause

_WORDS = {
    **{name: row.words for name, row in PARAMETERS.items() if row.words},
    traits.EOS: "the EOS token",
    traits.LONG: "a long prompt or output",
    traits.LONG_LIST: "a long list",
    traits.CONTEXT_END: "the end of the context",
    traits.NEIGHBOURS: "other requests in the batch",
    traits.HISTORY: "earlier requests",
    traits.LATE_ARRIVAL: "a late arrival",
    traits.ABORT: "an abort",
    traits.PREEMPTION: "a preemption",
    traits.PROFILE_RUN: "the profile run",
}
_ENOUGH_PLACES = 4


def conditions(cause: Cause) -> str:
    return "; ".join(filter(None, _clauses(cause)))


def _clauses(cause: Cause) -> Iterator[str]:
    words = _WORDS
    if cause.smallest.kind in DRAWN:
        words = words | {"temperature": "a temperature other than 1"}

    def listed(names: traits.Traits, joiner: str) -> str:
        *first, last = (words.get(name, name) for name in traits.stated(names))
        return f"{', '.join(first)} {joiner} {last}" if first else last

    if cause.needs:
        yield f"{'needs' if cause.is_shrunk else 'seen with'} {listed(cause.needs, 'and')}"
    elif cause.is_shrunk and not cause.settings:
        yield "needs no special parameter"
    if cause.needs_its_own_repeat:
        yield "only after earlier requests, such as itself"
    if drawn := cause.smallest.drawn:
        yield f"{'needs' if cause.settings else 'seen with'} {', '.join(in_words(drawn))}"
    if cause.is_at_the_bonus:
        yield "only at the bonus position"
    elif len(cause.places) >= _ENOUGH_PLACES and all(p and p.offset for p in cause.places):
        yield "only after an accepted draft"
    if cause.is_shrunk and len(cause.smallest.case.requests) == 1 and not cause.smallest.tally:
        yield "also alone in a batch"
    if spare := cause.spare - traits.AMBIENT:
        yield f"also without {listed(spare, 'or')}"
    yield cause.remark
