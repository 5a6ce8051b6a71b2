"""An `Engine` as a driver. Its one blocking call runs a batch, and no other kind of scenario."""

from collections.abc import Sequence

from .._model.requests import Prompt, Refusal, Tokens
from .._model.scenario import Malformed, Scenario, Trace, submits
from .._model.scores import Scores
from .._model.side import EngineInfo, Feature
from .answers import MalformedAnswer, one_each, outcome_of, scores_of, text_of, tokens_of
from .interface import Driver, Engine


class BlockingDriver(Driver):
    def __init__(self, engine: Engine, speculates: bool) -> None:
        self._engine = engine
        self._speculates = speculates

    def info(self) -> EngineInfo:
        if not isinstance(info := self._engine.info(), EngineInfo):
            raise MalformedAnswer(f"info() returned {info!r}")
        return info

    def features(self) -> frozenset[Feature]:
        return frozenset({"text"})

    def speculates(self) -> bool:
        return self._speculates or bool(self.info().draft_length)

    def tokenize(self, prompts: Sequence[Prompt]) -> list[Tokens | Refusal]:
        answers = one_each(self._engine.tokenize(prompts), len(prompts))
        return [a if isinstance(a, Refusal) else tokens_of(a) for a in answers]

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return [text_of(text) for text in one_each(self._engine.decode(spans), len(spans))]

    def run(self, scenario: Scenario) -> Trace:
        requests = [submit.request for submit in submits(scenario)]
        try:
            answers = one_each(self._engine.generate(requests), len(requests))
        except MalformedAnswer as error:
            # Nothing says which answer belongs to which request.
            return tuple(Malformed(number, str(error)) for number in range(len(requests)))
        return tuple(outcome_of(number, answer) for number, answer in enumerate(answers))

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        answers = one_each(self._engine.score(pairs, top), len(pairs))
        return [a if isinstance(a, Refusal) else _scores_or_refusal(a) for a in answers]

    def close(self) -> None:
        self._engine.close()


def _scores_or_refusal(answer: object) -> Scores | Refusal:
    try:
        return scores_of(answer)
    except MalformedAnswer as error:
        return Refusal(str(error))
