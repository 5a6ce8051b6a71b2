"""Short requests cut from a run's answers, each with a count of what it draws along one path."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from .._findings.comparison import Comparison
from .._findings.failures import Failure
from .._model.case import Tally
from .._model.requests import Completion, Request, Tokens, constraints_of
from .._model.scores import Scores, at, common_prefix, first, value_of
from .._oracles.draws import Draws, draws_of
from .._oracles.gaps import own_scores
from .._oracles.logits_processing import modelled_in
from .._oracles.lookup import offsets_of
from .._oracles.repeats import LONGEST_OUTPUT
from .._oracles.request_result import RequestResult

_LONGEST_PROMPT = 64
_LOOKED_AT = 150
_LEAST_REACH = 0.12
# Of a forbidden token, where none is taken as 0 to keep the evidence finite.
_NEVER = 1e-4


class Context:
    def __init__(self, request: Request, path: Tokens, scores: Scores, error: float) -> None:
        """`scores` are the reference's along the path, for answers that bring none."""
        self.request = request
        self._path, self._scores, self._error = path, scores, error
        self._answers: dict[tuple[Tokens, bytes], tuple[Scores, Draws]] = {}
        self._counts = Counter[tuple[Tokens, bytes]]()

    def add(self, answers: Sequence[Completion]) -> None:
        for answer in answers:
            tokens = answer.tokens[: common_prefix(answer.tokens, self._path[:-1]) + 1]
            own = own_scores(answer)
            own = first(own, len(tokens)) if own and own.ids.shape[1] > 1 else None
            key = tokens, own.values.round(3).tobytes() if own else b""
            if tokens and key not in self._answers:
                scores = own or self._recorded(tokens)
                draws = draws_of(self.request, tokens, scores, 0 if own else self._error)
                self._answers[key] = scores, draws
            self._counts[key] += bool(tokens)

    def tally(self, only_strays: bool) -> Tally | None:
        """The count that is furthest from right."""
        rows = defaultdict(list)
        for key, (scores, draws) in self._answers.items():
            for position, token in enumerate(key[0]):
                rows[position].append((token, self._counts[key], scores, draws))
        tallies = (
            tally
            for position, drawn in rows.items()
            for count in (self._strays, *(() if only_strays else (self._shares,)))
            for tally in count(position, drawn)
        )
        return max(tallies, key=log_ratio, default=None)

    def _recorded(self, tokens: Tokens) -> Scores:
        scores = first(self._scores, len(tokens))
        values = (value_of(scores, position, token) for position, token in enumerate(tokens))
        return replace(scores, chosen=np.array([math.nan if v is None else v for v in values]))

    def _shares(
        self, position: int, drawn: Sequence[tuple[int, int, Scores, Draws]]
    ) -> Iterator[Tally]:
        """Of each likely token, among those whose chances are known."""
        usual = max(drawn, key=lambda row: row[1])[3]
        ids, chances = usual.ids[position], usual.probabilities[position]
        among = () if chances[-1] else tuple(sorted(ids[chances > 0].tolist()))
        counts = Counter[int]()
        for token, count, _, _ in drawn:
            counts[token] += count if not among or token in among else 0
        total = counts.total()
        for token in ids[:4].tolist():
            # In 16 bits, a token's chance moves a little with the batch.
            known = [
                (d.probabilities[position][d.ids[position] == token].sum(), n)
                for _, n, _, d in drawn
            ]
            chance = sum(chance * n for chance, n in known) / sum(n for _, n in known)
            if total and token >= 0 and 0 < chance < 1:
                slack = (1 + usual.distortion) ** math.copysign(2, counts[token] - chance * total)
                chance = float(chance * slack / (chance * slack + 1 - chance))
                if (counts[token] > chance * total) == (slack >= 1) or slack == 1:
                    prefix, is_negated = self._path[:position], chance > 0.5
                    hits = total - counts[token] if is_negated else counts[token]
                    chance = min(chance, 1 - chance)
                    yield Tally(prefix, (token,), is_negated, among, chance, hits=hits, draws=total)

    def _strays(
        self, position: int, drawn: Sequence[tuple[int, int, Scores, Draws]]
    ) -> Iterator[Tally]:
        """Of tokens that are forbidden, and of those beyond the listed ones."""
        _, _, scores, usual = max(drawn, key=lambda row: row[1])
        listed, request = set(scores.ids[position].tolist()), self.request
        forbidden = {token for token, _, _, draws in drawn if draws.forbidden[position]}
        events: list[tuple[set[int], bool, float]] = []
        if forbidden - listed:
            named = {*(request.allowed_token_ids or ()), *(request.logit_bias or ())}
            allowed = listed | named | {token for token, *_ in drawn}
            events.append((allowed - forbidden, True, 0.0))
        if forbidden:
            events.append((forbidden, False, 0.0))
        if not modelled_in(request):
            events.append((listed, True, float(usual.deep_chances[position, 0])))
        total = sum(count for _, count, _, _ in drawn)
        for tokens, is_negated, chance in events:
            hits = sum(count for token, count, _, _ in drawn if (token in tokens) != is_negated)
            if hits > chance * total:
                prefix, named_tokens = self._path[:position], tuple(sorted(tokens))
                yield Tally(prefix, named_tokens, is_negated, (), chance, hits=hits, draws=total)


def log_ratio(tally: Tally | None) -> float:
    """How much likelier the count is under its own share than under the right one."""
    if tally is None or not tally.draws:
        return 0.0
    chance = min(max(tally.chance, _NEVER), 1 - _NEVER)
    if tally.chance < _NEVER and tally.hits <= chance * tally.draws:
        return 0.0
    counts = ((tally.hits, chance), (tally.draws - tally.hits, 1 - chance))
    return sum(count * math.log(count / tally.draws / share) for count, share in counts if count)


def contexts(
    judged: Comparison, failure: Failure, setting: Request, count: int, chance: random.Random
) -> list[Context]:
    """Spread over the places in a step. Where the failure itself occurred comes first."""
    answer = failure.result and failure.result.response.completion
    if answer and constraints_of(request := failure.case.request) and (own := own_scores(answer)):
        # A constraint is aimed at one prompt, and would start anew after a cut.
        length = max((failure.mismatch.position or 0) + 2, LONGEST_OUTPUT)
        setting = replace(setting, max_tokens=min(length, request.max_tokens or length))
        return [Context(setting, answer.tokens[:length], own, 0)]
    scored = [r for r in judged.run.results if _scores_of(r) and not r.response.request.chat]
    shortest = min((len(r.response.request.prompt) for r in scored), default=0)
    longest = max(_LONGEST_PROMPT, shortest + 8)
    scored = [r for r in scored if len(r.response.request.prompt) <= longest]
    by_place = defaultdict(list)
    for result in chance.sample(scored, min(len(scored), _LOOKED_AT)):
        for place, promise, context in _cuts(judged, result, setting, longest):
            by_place[place].append((promise * chance.uniform(0.4, 1), context))
    ranked = [sorted(some, key=lambda pair: pair[0]) for some in by_place.values()]
    found: dict[tuple[Tokens, int | None], Context] = {}
    if failure.result and failure.mismatch.position is not None and _scores_of(failure.result):
        cuts = _cuts(judged, failure.result, setting, math.inf, failure.mismatch.position)
        ranked.insert(0, [(promise, context) for _, promise, context in cuts])
    while len(found) < count and (ranked := [some for some in ranked if some]):
        for _, context in (some.pop() for some in ranked):
            found.setdefault((context.request.prompt, context.request.max_tokens), context)
    return list(found.values())


def _scores_of(result: RequestResult) -> Scores | None:
    response = result.response
    is_raw = response.request.logprobs_mode == "raw_logprobs" and response.request.lora is None
    own = own_scores(response.completion) if response.completion and is_raw else None
    scores = result.reference.scores or own
    return scores if scores is not None and scores.ids.shape[1] > 1 else None


def _cuts(
    judged: Comparison,
    result: RequestResult,
    setting: Request,
    longest: float,
    only: int | None = None,
) -> Iterator[tuple[tuple[int, bool, bool], float, Context]]:
    """Each leads from one token before a step to a position in that step, or in the next."""
    response, scores, info = result.response, _scores_of(result), judged.identity.info
    if scores is None or response.completion is None:
        return
    prompt, tokens = response.request.prompt, response.tokens
    offsets = offsets_of(prompt, response.completion, info)
    end = int(min(len(tokens), longest - len(prompt) + 8 if only is None else only + 1))
    draws = draws_of(setting, tokens[:end], first(scores, end), 0)
    own = np.where(draws.drawn >= 0, draws.probabilities[np.arange(end), draws.drawn], 0)
    best = draws.probabilities[:, :-1].max(axis=1)
    for position in range(1, end) if only is None else [only]:
        start = max(position - offsets[position] - 1, 0)
        for begin in {start, max(start - offsets[start] - 1, 0)}:
            reach, room = float(own[begin:position].prod()), info.max_model_len - len(prompt)
            if (reach < _LEAST_REACH and only is None) or position + 2 >= room:
                continue
            request = replace(
                setting, prompt=prompt + tokens[:begin], max_tokens=position - begin + 2
            )
            path = slice(begin, position + 1)
            context = Context(request, tokens[path], at(scores, path), judged.run.noise.tolerance)
            goes_on = position + 1 < len(offsets) and offsets[position + 1] > 0
            promise = reach * math.sqrt(max(best[position] * (1 - best[position]), 0))
            yield (min(offsets[position], 3), goes_on, begin < start), promise, context
