"""The reference, asked for each thing in the best way that it allows."""

import functools
import itertools
import random
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from .._checks._untargeted import UNTARGETED
from .._engines.launch import Launcher
from .._model.errors import EngineCrash
from .._model.recording import OwnAnswer, ScenarioRun
from .._model.requests import TOP_LIMITS, Refusal, Request, Tokens, with_at_most
from .._model.scenario import Crashed, Finished, Malformed, Refused, Scenario, Submit, outcomes
from .._model.scores import Scores, best, listed, without_padding
from .._oracles.gaps import own_scores
from .identity import identify
from .traces import masked, with_masked

Pair = tuple[Tokens, Tokens]

_STEPS_AT_ONCE = 256
_MOST_CRASHES = 8
_TRIALS = 8


class ReferenceEngine:
    def __init__(self, launcher: Launcher, may_crash: bool = False) -> None:
        """`may_crash`: on requests that no check planned. A batch that does so is not judged."""
        self._launcher = launcher
        self._may_crash = False
        self.crashed_runs: list[ScenarioRun] = []
        self._chance, self._varies = random.Random(0), functools.cache(self._try_draws)
        self._driver = launcher.open()
        self._is_alive = True
        try:
            self.identity = identify(self._driver, launcher.secrets)
            self._score_top = self._find_score_top()
            self._may_crash = may_crash
        except BaseException:
            self.close()
            raise

    def generate(self, requests: Sequence[Request]) -> list[OwnAnswer | Refusal]:
        # Asked for more than it lists, its last entry could be the emitted token, at any rank.
        top = self.identity.capabilities.listed_logprobs or self.identity.capabilities.top_logprobs
        batch = tuple(Submit(with_at_most(request, top)) for request in requests)
        results: list[OwnAnswer | Refusal] = []
        try:
            trace = self._driver.run(batch) if batch else ()
        except EngineCrash as crash:
            return [self._recover(crash, batch)] * len(batch)
        for submit, outcome in zip(batch, outcomes(batch, trace), strict=True):
            match masked(outcome, self._launcher.secrets):
                case Finished() as finished:
                    results.append(OwnAnswer(submit.request, finished))
                case Refused(_, reason) | Malformed(_, reason):
                    results.append(Refusal(reason))
        return results

    def draw(self, requests: Sequence[Request]) -> list[OwnAnswer | Refusal]:
        """One draw for each that owes nothing to the candidate's."""
        if not requests or self._varies(seeded=False):
            return self._drawn(requests, seeded=False)
        # Some servers give all requests without a seed the same one, on both sides.
        usable = [r.seed is not None and self._varies(seeded=True) for r in requests]
        seeded = [request for request, is_usable in zip(requests, usable, strict=True) if is_usable]
        drawn, refusal = iter(self._drawn(seeded, True)), Refusal("it always draws the same")
        return [next(drawn) if is_usable else refusal for is_usable in usable]

    def repeats_seeds(self) -> bool:
        answers = [self.generate([replace(self._trial, seed=1)])[0] for _ in range(3)]
        return len({_tokens(answer) for answer in answers}) == 1

    def rescore(self, pairs: Sequence[Pair]) -> list[Scores | Refusal]:
        """In one prefill, or where it will not do that, in one request for each position."""
        if self._score_top and pairs:
            scored = self._score(pairs, self._score_top)
        else:
            scored = [Refusal("it gives no prompt logprobs")] * len(pairs)
        return [
            (self._stepwise(*pair) or scores) if isinstance(scores, Refusal) else scores
            for pair, scores in zip(pairs, scored, strict=True)
        ]

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        texts = self._driver.decode(spans) if spans else []
        return [self._launcher.secrets.mask_output(text) for text in texts]

    def knows(self, token: int) -> bool:
        """It does not if it always fails on this token, and never on another in its place."""
        if (size := self.identity.info.vocabulary_size) is not None:
            return token < size
        probes = self.identity.probes
        if not probes or not all(self._reads(probes[0][-1])):
            return True
        try:
            return any(self._reads(token))
        except EngineCrash:
            self.close()
            self._restart()
            return False

    def _reads(self, token: int) -> list[bool]:
        self.decode([(token,)])
        probes = self.identity.probes
        results = (
            self._score([(probe, (token,)) for probe in probes], self._score_top)
            if self._score_top
            else self.generate([Request(prompt=(*p, token), max_tokens=1) for p in probes])
        )
        return [not isinstance(result, Refusal) for result in results]

    def crash_on(self, scenario: Scenario) -> Crashed | None:
        self._restart()
        try:
            self._driver.run(scenario)
        except EngineCrash as crash:
            self.close()
            return Crashed(self._launcher.secrets.mask(crash.summary))
        return None

    def close(self) -> None:
        if self._is_alive:
            self._is_alive = False
            self._driver.close()

    @property
    def _trial(self) -> Request:
        prompt = self.identity.probes[0]
        return Request(prompt=prompt, max_tokens=_TRIALS, temperature=1.0, ignore_eos=True)

    def _drawn(self, requests: Sequence[Request], seeded: bool) -> list[OwnAnswer | Refusal]:
        seeds = (self._chance.getrandbits(31) if seeded else None for _ in requests)
        pairs = zip(requests, seeds, strict=True)
        return self.generate([replace(r, seed=seed, logprobs=None) for r, seed in pairs])

    def _try_draws(self, seeded: bool) -> bool:
        # Noise alone can make two texts of one.
        return len({*map(_tokens, self._drawn([self._trial] * _TRIALS, seeded))} - {None}) > 2

    def _recover(self, error: EngineCrash, scenario: Scenario) -> Refusal:
        if not self._may_crash or len(self.crashed_runs) == _MOST_CRASHES:
            raise error
        crash = masked(Crashed(error.summary, error.traceback), self._launcher.secrets)
        self.crashed_runs.append(ScenarioRun(UNTARGETED.name, scenario, (crash,)))
        self.close()
        self._restart()
        return Refusal(f"it crashed: {self._launcher.secrets.mask(error.summary)}")

    def _restart(self) -> None:
        if not self._is_alive:
            self._driver, self._is_alive = self._launcher.open(), True

    def _find_score_top(self) -> int:
        """How many prompt logprobs it really returns."""
        pairs = [(probe, probe) for probe in self.identity.probes]
        try:
            for top in TOP_LIMITS if pairs else ():
                if scored := [s for s in self._score(pairs, top) if isinstance(s, Scores)]:
                    return min(map(listed, scored))
        except EngineCrash:
            # As vLLM on a CPU does once LoRA is enabled. It can still be asked step by step.
            self.close()
            self._restart()
        return 0

    def _score(self, pairs: Sequence[Pair], top: int) -> list[Scores | Refusal]:
        def checked(tokens: Tokens, scores: Scores | Refusal) -> Scores | Refusal:
            if isinstance(scores, Refusal):
                return with_masked(self._launcher.secrets, scores, "reason")
            whole = without_padding(best(scores, top)) if len(scores) == len(tokens) else None
            if whole is None or np.isnan(whole.values).any():
                return Refusal("its prompt logprobs are incomplete")
            return whole

        try:
            scored = self._driver.score(pairs, top)
        except EngineCrash as crash:
            read = (Request(prompt=p + t, max_tokens=1, prompt_logprobs=top) for p, t in pairs)
            return [self._recover(crash, tuple(map(Submit, read)))] * len(pairs)
        return [checked(pair[1], scores) for pair, scores in zip(pairs, scored, strict=True)]

    def _stepwise(self, prompt: Tokens, tokens: Tokens) -> Scores | None:
        if not (top := self.identity.capabilities.listed_logprobs):
            return None
        # From the end: an engine that refuses a length then does so at once.
        requests = (
            Request(prompt=prompt + tokens[:n], max_tokens=1, logprobs=top, ignore_eos=True)
            for n in reversed(range(len(tokens)))
        )
        rows = []
        while batch := list(itertools.islice(requests, _STEPS_AT_ONCE)):
            for answer in self.generate(batch):
                own = (
                    None if isinstance(answer, Refusal) else own_scores(answer.finished.completion)
                )
                if own is None:
                    return None
                rows.append(dict(zip(own.ids[0].tolist(), own.values[0].tolist(), strict=True)))
        return without_padding(Scores.from_mappings(tokens, rows[::-1], top))


def _tokens(answer: OwnAnswer | Refusal) -> Tokens | None:
    return None if isinstance(answer, Refusal) else answer.finished.completion.tokens
