"""What the checks rely on in an adapter, tried on one engine with nothing to compare it to.

An adapter may refuse a request. What it answers must agree with the request and with itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from operator import ne
from typing import Any

import numpy as np
from msgspec.structs import replace

from ._engines.interface import Driver
from ._engines.launch import Launcher
from ._model.errors import EngineCrash, UsageError
from ._model.recording import ScenarioRun, responses
from ._model.report import Row
from ._model.requests import Completion, Refusal, Request, Tokens
from ._model.scenario import Chunk, Finished, Malformed, Refused, Submit, outcomes
from ._model.scores import Scores, common_prefix
from ._model.workload import LEAST_LENGTH
from ._oracles.acceptance import impossible_counts
from ._oracles.gaps import own_scores, side_by_side
from ._oracles.invariants import Invariants
from ._oracles.mismatches import Tolerances
from ._oracles.noise import measure
from ._oracles.text import is_decoded, spans_to_decode
from ._oracles.text_tokens import placed
from ._runner.identity import PROBES, identify
from ._runner.prompts import BUILTIN_PROMPTS

_LENGTH, _TOP, _DRAWS = 12, 5, 16
# Above the noise of 16 bits, and far below what a shifted position or a logit gives.
_LARGEST_MEDIAN_GAP = 0.25


class _Breach(Exception):
    pass


class _Unsupported(Exception):
    pass


def conformance(launcher: Launcher) -> Iterator[Row]:
    try:
        driver = launcher.open()
    except EngineCrash as crash:
        raise UsageError(f"the engine cannot start: {crash.summary}") from None
    with closing(driver):
        try:
            suite = _Suite(driver, launcher)
            for name, rule in suite.rules().items():
                yield _tried(name, rule)
        except EngineCrash as crash:
            yield Row("survival", "failed", crash.summary)


def _tried(name: str, rule: Callable[[], None]) -> Row:
    try:
        rule()
    except _Breach as breach:
        return Row(name, "failed", str(breach))
    except _Unsupported as refusal:
        return Row(name, "unsupported", str(refusal))
    return Row(name, "passed", "")


def _require(holds: object, breach: str) -> None:
    if not holds:
        raise _Breach(breach)


class _Suite:
    def __init__(self, driver: Driver, launcher: Launcher) -> None:
        self._driver = driver
        self._identity = identify(driver, launcher.secrets)
        self._is_text = self._identity.capabilities.is_text_only
        self._prompts = self._identity.probes

    def rules(self) -> dict[str, Callable[[], None]]:
        """Nothing can be asked of an engine that encodes no prompt."""
        first = {"info": self.info, "tokenizer": self.tokenizer}
        others = [self.max_tokens, self.order, self.text, self.stop_strings, self.stop_tokens]
        others += [self.parameters, self.sampling, self.logprobs, self.score, self.streams]
        named = {rule.__name__.replace("_", "-"): rule for rule in (*others, self.drafts)}
        return first | (named if len(self._prompts) == len(PROBES) else {})

    def info(self) -> None:
        info = self._identity.info
        _require(info.name and info.model, "the engine or its model has no name")
        _require(info.max_model_len >= LEAST_LENGTH, f"max_model_len is {info.max_model_len}")
        largest = max((token for prompt in self._prompts for token in prompt), default=0)
        size = info.vocabulary_size
        _require(size is None or largest < size, f"vocabulary_size is {size}, below {largest}")

    def tokenizer(self) -> None:
        _require(len(self._prompts) == len(PROBES), "a plain text was refused, or got no tokens")
        for given, text in zip(PROBES, self._driver.decode(self._prompts), strict=True):
            _require(given in text, f"{given!r} was encoded, and decoded as {text!r}")

    def max_tokens(self) -> None:
        for limit, answer in enumerate(self._ask(self._ladder()), 1):
            reason = answer.completion.finish_reason
            count = answer.tokenized.length if answer.tokenized else len(answer.completion.tokens)
            is_right = count in (limit, None) and reason == "length"
            may_stop = self._is_text and reason == "stop" and (count or 0) <= limit
            _require(is_right or may_stop, f"max_tokens={limit} gave {count} tokens ({reason})")

    def order(self) -> None:
        requests = self._requests(max_tokens=2)
        together = [answer.completion.tokens[:1] for answer in self._ask(requests)]
        alone = [self._ask([request])[0].completion.tokens[:1] for request in requests]
        # Noise may flip one.
        differ = sum(one != other for one, other in zip(together, alone, strict=True))
        _require(differ <= 1, f"{differ} of {len(alone)} answers are others in a batch than alone")

    def text(self) -> None:
        requests = self._requests()
        for request, finished in zip(requests, self._ask(requests), strict=True):
            answer, named = finished.completion, sorted({*finished.completion.tokens})
            pieces = dict(zip(named, self._driver.decode([(t,) for t in named]), strict=True))
            readings = self._driver.decode(spans_to_decode(answer, pieces))
            is_right = is_decoded(request, answer, readings, pieces)
            _require(is_right, f"the text is {answer.text!r}, and the tokens say {readings[0]!r}")

    def stop_strings(self) -> None:
        request, free = self._longest()
        stop = next((c for c in free.text[: len(free.text) // 2] if c.isalnum()), None)
        if stop is None:
            raise _Unsupported("the model wrote no letter to stop at")
        answer = self._ask([replace(request, stop=(stop,))])[0].completion
        has_ended = answer.finish_reason == "stop" and len(answer.text) < len(free.text)
        _require(has_ended, f"stop={stop!r} gave {answer.text!r} ({answer.finish_reason})")

    def stop_tokens(self) -> None:
        request, free = self._longest()
        stop = free.tokens[0]
        answer = self._ask([replace(request, stop_token_ids=(stop,))])[0].completion
        got = answer.tokens, answer.finish_reason
        _require(got == ((stop,), "stop"), f"the stop token {stop} must end the tokens: {got}")

    def parameters(self) -> None:
        """One that is ignored on both sides would pass every check."""
        # A frequency penalty has nothing to act on until a token comes close to being repeated.
        requests = self._requests(max_tokens=3 * _LENGTH)
        free = [answer.completion.tokens for answer in self._ask(requests)]
        request, whole = self._longest()
        token = whole.tokens[0]
        alternative = next(t for t in request.prompt if t != whole.tokens[0])
        changing: dict[str, Any] = {
            "logit_bias": {alternative: 100.0},
            "allowed_token_ids": (alternative,),
            "frequency_penalty": -2.0,
        }
        changing |= {} if self._is_text else {"repetition_penalty": 0.05}
        held = [replace(request, stop_token_ids=(token,), min_tokens=2)]
        served = 0
        for name, value in (*changing.items(), ("min_tokens", None)):
            asked = held if value is None else [replace(r, **{name: value}) for r in requests]
            try:
                given = [answer.completion.tokens for answer in self._ask(asked)]
            except _Unsupported:
                continue
            served += 1
            # Noise may change one.
            is_heeded = len(given[0]) > 1 if value is None else sum(map(ne, given, free)) > 1
            _require(is_heeded, f"{name} changed nothing: apply it, or return a Refusal")
        if not served:
            raise _Unsupported("it refuses all that were tried")

    def sampling(self) -> None:
        request = self._requests(temperature=1.0)[0]
        scenario = (Submit(request),) * _DRAWS
        given = outcomes(scenario, self._driver.run(scenario))
        served = [each for each in given if not (isinstance(each, Refused) and each.is_by_chance)]
        drawn = {_finished(each).completion.tokens for each in served}
        _require(len(drawn) > 2, f"{_DRAWS} draws without a seed gave {len(drawn)} outputs")

    def logprobs(self) -> None:
        if not (top := min(self._identity.capabilities.top_logprobs, _TOP)):
            raise _Unsupported("it gives none")
        # Those of later tokens are the engine's to get right, and the checks' to find out.
        is_known_to_lack = self._identity.capabilities.semantics.lacks_draft_logprobs
        requests = self._requests(logprobs=top, max_tokens=1 if is_known_to_lack else _LENGTH)
        rules = Invariants(Tolerances(measure([]), {}), self._identity.info.max_model_len, top)
        for request, finished in zip(requests, self._ask(requests), strict=True):
            if self._is_text:
                _require(placed(finished), "the logprobs' tokens do not spell the text")
                continue
            answer = finished.completion
            for mismatch in (
                *rules.faults(request, answer),
                *rules.breaches(request, finished, ()),
            ):
                raise _Breach(mismatch.message)

    def score(self) -> None:
        requests = self._requests(logprobs=min(self._identity.capabilities.top_logprobs, 1) or None)
        answers = [finished.completion for finished in self._ask(requests)]
        pairs = [(r.prompt, answer.tokens) for r, answer in zip(requests, answers, strict=True)]
        gaps: list[list[float]] = []
        for answer, scores in zip(answers, self._driver.score(pairs, _TOP), strict=True):
            if isinstance(scores, Refusal):
                raise _Unsupported(scores.reason)
            count = len(answer.tokens)
            _require(len(scores) == count, f"{count} tokens got {len(scores)} positions")
            _require(np.exp(scores.values).sum(axis=1).max() < 1.02, "these are no logprobs")
            gaps.append(_gaps(answer, scores))
        # A prompt that is cut wrongly shows most at the first position.
        gap = max(np.median(np.concatenate(gaps)), np.median([some[0] for some in gaps if some]))
        _require(gap <= _LARGEST_MEDIAN_GAP, f"it is {gap:.2g} from what was generated: shifted?")

    def streams(self) -> None:
        if "steps" not in self._identity.capabilities.features:
            raise _Unsupported("it has none")
        request, whole = self._longest()
        scenario = (Submit(replace(request, stream=True)),)
        trace = self._driver.run(scenario)
        streamed = _finished(outcomes(scenario, trace)[0]).completion
        _require(any(isinstance(event, Chunk) for event in trace), "no chunk came")
        same = common_prefix(streamed.tokens, whole.tokens)
        _require(same and streamed.text, f"it streams {streamed.text!r}, and not {whole.text!r}")

    def drafts(self) -> None:
        texts = [prompt for prompt in BUILTIN_PROMPTS[:8] if isinstance(prompt, str)]
        half = self._identity.info.max_model_len // 2
        prompts = [p[-half:] for p in self._driver.tokenize(texts) if not isinstance(p, Refusal)]
        scenario = tuple(map(Submit, self._requests(prompts, max_tokens=2 * _LENGTH)))
        asked = list(responses(ScenarioRun("these requests", scenario, self._driver.run(scenario))))
        if not any(e.completion and e.completion.drafts for e in asked):
            _require(not self._identity.info.draft_length, "it has a draft_length, and no drafts")
            raise _Unsupported("it counted none")
        doubt = impossible_counts(asked, self._identity.info.draft_length)
        _require(doubt is None, f"the counts cannot be true: {doubt}")

    def _requests(self, prompts: Sequence[Tokens] = (), **fields: Any) -> list[Request]:
        fields = {"max_tokens": _LENGTH, "ignore_eos": True} | fields
        return [Request(prompt=prompt, **fields) for prompt in prompts or self._prompts]

    def _ladder(self) -> list[Request]:
        return [replace(r, max_tokens=limit) for limit, r in enumerate(self._requests(), 1)]

    def _longest(self) -> tuple[Request, Completion]:
        requests = self._requests()
        answers = (finished.completion for finished in self._ask(requests))
        request, answer = max(
            zip(requests, answers, strict=True), key=lambda p: len({*p[1].tokens})
        )
        _require(answer.tokens, "no answer has tokens")
        return request, answer

    def _ask(self, requests: Sequence[Request]) -> list[Finished]:
        scenario = tuple(map(Submit, requests))
        return list(map(_finished, outcomes(scenario, self._driver.run(scenario))))


def _finished(outcome: object) -> Finished:
    if isinstance(outcome, Refused):
        raise _Unsupported(outcome.reason)
    if not isinstance(outcome, Finished):
        raise _Breach(outcome.reason if isinstance(outcome, Malformed) else "it was aborted")
    return outcome


def _gaps(answer: Completion, scores: Scores) -> list[float]:
    """Without logprobs of its own, a greedy token is still known to have been the best."""
    if (own := own_scores(answer)) is not None:
        return list(side_by_side(own, scores).gaps)
    return list(np.nan_to_num(scores.values[:, 0] - scores.chosen, nan=np.inf))
