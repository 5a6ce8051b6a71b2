"""An `Engine` as a driver. Its one blocking call runs a batch, and no other kind of scenario."""

from collections.abc import Sequence

from msgspec.structs import replace

from .._model.requests import (
    BEYOND_AN_ENGINE,
    UNSCORED,
    Chat,
    Prompt,
    Refusal,
    Request,
    Tokens,
    fields_set,
)
from .._model.scenario import Finished, Malformed, Outcome, Refused, Scenario, Trace, submits
from .._model.scores import Scores
from .._model.side import Description, EngineInfo, Semantics
from .answers import MalformedAnswer, one_each, outcome_of, scores_of, text_of, tokens_of
from .interface import Driver, Engine
from .setup import own_setup


class BlockingDriver(Driver):
    def __init__(self, engine: Engine, speculates: bool) -> None:
        self._engine = engine
        self._speculates = speculates

    def describe(self) -> Description:
        if not isinstance(info := self._engine.info(), EngineInfo):
            raise MalformedAnswer(f"info() returned {info!r}")
        package = getattr(self._engine, "_package", type(self._engine).__module__.partition(".")[0])
        return Description(
            info=info,
            features=frozenset({"text"}),
            speculates=self._speculates or bool(info.draft_length),
            setup=own_setup(package, **getattr(self._engine, "_hardware", {})),
            semantics=getattr(self._engine, "_semantics", Semantics()),
        )

    def tokenize(self, prompts: Sequence[Prompt | Chat]) -> list[Tokens | Refusal]:
        plain = [prompt for prompt in prompts if not isinstance(prompt, Chat)]
        if len(plain) < len(prompts):
            return [Refusal("it takes no tools or images")] * len(prompts)
        answers = one_each(self._engine.tokenize(plain), len(prompts))
        return [a if isinstance(a, Refusal) else tokens_of(a) for a in answers]

    def decode(self, spans: Sequence[Tokens]) -> list[str]:
        return [text_of(text) for text in one_each(self._engine.decode(spans), len(spans))]

    def run(self, scenario: Scenario) -> Trace:
        outcomes: dict[int, Outcome] = {}
        given = {}
        for number, submit in enumerate(submits(scenario)):
            if lacking := sorted(fields_set(submit.request) & BEYOND_AN_ENGINE):
                outcomes[number] = Refused(number, f"it takes no {lacking[0]}")
            else:
                given[number] = submit.request
        plain = [replace(request, stream=False, prompt_logprobs=None) for request in given.values()]
        try:
            answers = one_each(self._engine.generate(plain), len(plain)) if plain else []
        except MalformedAnswer as error:
            # Nothing says which answer belongs to which request.
            return (*outcomes.values(), *(Malformed(number, str(error)) for number in given))
        for (number, request), answer in zip(given.items(), answers, strict=True):
            outcomes[number] = self._with_prompt_scores(request, outcome_of(number, answer))
        return tuple(outcomes.values())

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]], top: int) -> list[Scores | Refusal]:
        answers = one_each(self._engine.score(pairs, top), len(pairs))
        return [a if isinstance(a, Refusal) else _scores_or_refusal(a) for a in answers]

    def close(self) -> None:
        self._engine.close()

    def _with_prompt_scores(self, request: Request, outcome: Outcome) -> Outcome:
        if not request.prompt_logprobs or not isinstance(outcome, Finished):
            return outcome
        pair = request.prompt[:UNSCORED], request.prompt[UNSCORED:]
        try:
            [scores] = self.score([pair], request.prompt_logprobs)
        except NotImplementedError:
            scores = Refusal("it gives no prompt logprobs")
        except MalformedAnswer as error:
            return Malformed(outcome.request, str(error))
        if isinstance(scores, Refusal):
            return Refused(outcome.request, str(scores.reason))
        return replace(outcome, prompt_scores=scores)


def _scores_or_refusal(answer: object) -> Scores | Refusal:
    try:
        return scores_of(answer)
    except MalformedAnswer as error:
        return Refusal(str(error))
