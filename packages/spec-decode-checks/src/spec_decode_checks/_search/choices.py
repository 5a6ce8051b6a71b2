"""Shrinking choices that depend on each other: count how often two of one request are equal."""

from dataclasses import replace

import msgspec

from .._model.case import Case, Tally
from .._model.report import Recurrence
from .._model.requests import Request
from .._model.scenario import Submit
from .._oracles.mismatches import Mismatch
from .contexts import log_ratio
from .shrinker import Rounds, Shrinker

_REQUESTS, _LENGTH, _PROMPT = 100, 6, 8
_PLAIN = 25


class ChoiceShrinker(Shrinker):
    def find_needs(self) -> Rounds[None]:
        original = self.original
        prompt = original.case.request.prompt[-_PROMPT:]
        for seed in (None, 0):
            request = Request(
                prompt=prompt, max_tokens=_LENGTH, temperature=1, n=2, seed=seed, ignore_eos=True
            )
            tally = self._count(request)
            if _is_plain(tally):
                message = (
                    f"both choices are equal in {tally.hits} of {tally.draws} requests, and those "
                    f"of two requests in {tally.chance * tally.draws:.0f}"
                )
                self.best = replace(
                    original,
                    mismatch=Mismatch(original.kind, None, message),
                    case=Case((Submit(request),), 0),
                    tally=tally,
                    result=None,
                    before=None,
                )
                self.is_named = True
                return
        self.stop("no one request shows it plainly")
        yield from ()

    def try_again(self) -> Rounds[None]:
        if self.best is not None:
            self.recurrence = Recurrence(
                int(_is_plain(self._count(self.best.case.request, True))), 1
            )
        yield from ()

    def _count(self, request: Request, fresh: bool = False) -> Tally:
        pairs = []
        for number in range(_REQUESTS):
            # vLLM gives the choices the seeds that follow the request's.
            seed = None if request.seed is None else 1000 * number
            case = Case((Submit(msgspec.structs.replace(request, seed=seed)),), 0)
            answers = self.replayer.run(case, fresh=fresh and not number, again=True).answers
            if len(answers) != request.n:
                break
            pairs.append([response.tokens for response in answers])
        within = sum(one == other for one, other in pairs)
        across = sum(pair[0] == pairs[number - 1][1] for number, pair in enumerate(pairs))
        chance = across / max(len(pairs), 1)
        return Tally((), (), False, (), chance, 1, _REQUESTS, hits=within, draws=len(pairs))


def _is_plain(tally: Tally) -> bool:
    """Its chance is a count as well, and so is taken as somewhat larger."""
    cautious = tally._replace(chance=min(1.5 * tally.chance + 0.03, 0.99))
    return tally.hits > cautious.chance * tally.draws and log_ratio(cautious) > _PLAIN
