"""Sampled texts, each beside one that the reference drew for the same request.

If both sides draw alike, the two could as well be swapped. Any measure that is fixed before a pair
is seen then favours each side as often, and by as much.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from .._model.kinds import Kind
from .._model.requests import Tokens, constraints_of
from .._model.text_only import SHORT_OUTPUT, as_text
from .mismatches import Mismatch
from .request_result import RequestResult
from .seeds import first_draws

ALARM = 1 / 3e-4
_GRAM, _MATCH, _LONGEST_OPENING = 4, 5, 16
_CHANCE_COUNT = 8
_LARGEST_STEP, _PRIOR_PAIRS = 3.0, 25.0
_MEASURES = {
    "repeats": ("repeat themselves more than", "repeat themselves less than"),
    "usual": ("are more usual than", "are less usual than"),
    "length": ("are longer than", "are shorter than"),
    "learned": ("can be told from", ""),  # texts that are too alike share a random seed
}


@dataclass
class _Alternative:
    """A mixture of all sizes of effect, whose likelihood ratio is expected never to grow."""

    total: float = 0
    squares: float = 0
    raw_squares: float = 0
    count: int = 0

    def add(self, difference: float) -> None:
        if difference:
            self.raw_squares += difference**2
            self.count += 1
            # Its size may depend on anything but its sign.
            size = min(abs(difference) / math.sqrt(self.raw_squares / self.count), _LARGEST_STEP)
            self.total += math.copysign(size, difference)
            self.squares += size**2

    @property
    def log_ratio(self) -> float:
        spread = _PRIOR_PAIRS + self.squares
        return (self.total**2 / spread - math.log(spread / _PRIOR_PAIRS)) / 2


class PairedDraws:
    def __init__(self, results: Sequence[RequestResult], tests: int = 1, variant: str = "") -> None:
        """The first that is weighed gains the mismatch. So many `tests` share the alarm."""
        self._alternatives: defaultdict[tuple[bool, str], _Alternative] = defaultdict(_Alternative)
        self._counts = Counter[Hashable](), Counter[Hashable]()
        paired = [r for r in results if r.response.request.temperature and _is_paired(r)]
        self.count = len(paired)
        strongest, symptom = math.log(ALARM * tests), ""
        for result, drawn in zip(paired, _shuffled_draws(paired), strict=True):
            self._weigh(result, drawn)
            for (_, name), each in self._alternatives.items():
                e_value = each.log_ratio - math.log(2 * len(_MEASURES))
                if e_value > strongest and (words := _MEASURES[name][each.total < 0]):
                    strongest, symptom = e_value, words
        if symptom:
            message = f"the candidate's sampled texts {symptom} the reference's"
            message += f" (p < 1e-{int(strongest / math.log(10))}, in {self.count:,} pairs)"
            own = [r for r in paired if r.response.check.endswith("sampling")]
            mismatch = Mismatch(
                Kind.WRONG_DISTRIBUTION, None, message, needs_whole_run=not own, variant=variant
            )
            (own or paired)[0].note(mismatch)

    def _weigh(self, result: RequestResult, drawn: Tokens) -> None:
        request = result.response.request
        prompt, is_short = as_text(request.prompt), (request.max_tokens or 0) <= SHORT_OUTPUT
        texts = as_text(result.response.tokens), as_text(drawn)
        context = (prompt, request.temperature) if is_short else None
        features = [list(_features(prompt, text, context)) for text in texts]
        own, other = (self._measures(prompt, *pair) for pair in zip(texts, features, strict=True))
        for name in _MEASURES:
            self._alternatives[is_short, name].add(own[name] - other[name])
        for counts, some in zip(self._counts, features, strict=True):
            counts.update(some)
        result.is_weighed = True

    def _measures(self, prompt: str, text: str, features: Sequence[Hashable]) -> dict[str, float]:
        seen = [(self._counts[0][feature], self._counts[1][feature]) for feature in features]
        whole, root = prompt + text, math.sqrt(len(text) + 1)
        ends = range(max(len(prompt), _MATCH), len(whole))
        repeats = sum(whole.find(whole[end - _MATCH : end + 1], 0, end) >= 0 for end in ends)
        return {
            "repeats": repeats / (len(text) + 1),
            "usual": sum(math.log1p(a + b) for a, b in seen) / (len(seen) + 1),
            "length": len(text),
            "learned": sum((a - b) / (a + b + _CHANCE_COUNT) for a, b in seen) / root,
        }


def _is_paired(result: RequestResult) -> bool:
    return result.response.completion is not None and result.reference.rerun is not None


def _shuffled_draws(paired: Sequence[RequestResult]) -> Iterator[Tokens]:
    """The reference's, among equal requests. Two vLLMs start from one seed, so one would lead."""
    keys = [msgspec.msgpack.encode(result.response.request) for result in paired]
    drawn = defaultdict(list)
    for key, result in zip(keys, paired, strict=True):
        rerun = result.reference.rerun
        drawn[key].append(rerun.finished.completion.tokens if rerun else ())
    for some in drawn.values():
        random.Random(len(some)).shuffle(some)
    return (drawn[key].pop() for key in keys)


def _features(prompt: str, text: str, context: Hashable) -> Iterator[Hashable]:
    """Each opening of a short output, or each run of characters in a long one."""
    if context is not None:
        yield from ((context, text[:end]) for end in range(1, min(len(text), _LONGEST_OPENING) + 1))
    else:
        whole = prompt[1 - _GRAM :] + text
        yield from dict.fromkeys(whole[n : n + _GRAM] for n in range(len(whole) - _GRAM + 1))


def weigh_constrained(results: Sequence[RequestResult]) -> int:
    """Those whose logprobs do not give their chances, for each set of constraints on its own."""
    groups = defaultdict(list)
    for result in first_draws(results):
        request = result.response.request
        if (names := constraints_of(request)) and request.logprobs_mode == "raw_logprobs":
            groups[" ".join(names)].append(result)
    return sum(PairedDraws(group, len(groups), names).count for names, group in groups.items())
