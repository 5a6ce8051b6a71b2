"""Whether the reference means by a parameter what the sampling tests take it to mean.

An engine may not know one, or apply it at another stage. The candidate's draws are then not held
to vLLM's meaning.
"""

import functools
from collections.abc import Iterator, Sequence

from .._model.recording import OwnAnswer
from .._model.requests import COLD, TOP, Request, constraints_of, is_deterministic
from .._model.scores import Scores
from .._oracles.draws import draws_of
from .._oracles.gaps import own_scores
from .._oracles.logits_processing import modelled_in
from .reference_engine import ReferenceEngine

_TRIALS, _LENGTH = 4, 12
_LONGEST_PROMPT = 32
# Within what a reference that gives no logprobs with its tokens can be held to.
_RESCORING_ERROR = 0.1


class SemanticsProbe:
    def __init__(self, engine: ReferenceEngine, requests: Sequence[Request]) -> None:
        self._engine = engine
        self._requests = requests
        self._follows = functools.cache(self._try)

    def doubt(self, request: Request) -> str | None:
        names = (
            []
            if is_deterministic(request) or constraints_of(request)
            else sorted(modelled_in(request))
        )
        own = self._engine.identity.capabilities.semantics.differs_from_vllm
        other = next((name for name in names if name in own or not self._follows(name)), None)
        return other and f"it does not show that {other} means what it does in vLLM"

    def _try(self, name: str) -> bool:
        given = [request for request in self._requests if name in modelled_in(request)]
        some = given[:: max(len(given) // _TRIALS, 1)][:_TRIALS]
        trials = [trial for request in some for trial in _decisive(request, name)]
        return all(
            isinstance(answer, OwnAnswer) and self._keeps_to(trial, answer)
            for trial, answer in zip(trials, self._engine.generate(trials), strict=True)
        )

    def _keeps_to(self, trial: Request, answer: OwnAnswer) -> bool:
        tokens, error = answer.finished.completion.tokens, 0.0
        scores: object = own_scores(answer.finished.completion)
        if scores is None and tokens:
            [scores], error = self._engine.rescore([(trial.prompt, tokens)]), _RESCORING_ERROR
        return (
            isinstance(scores, Scores)
            and not draws_of(trial, tokens, scores, error).forbidden.any()
        )


def _decisive(request: Request, name: str) -> Iterator[Request]:
    """Requests in which any other meaning soon gives a token that this one forbids."""
    trial = functools.partial(
        Request,
        prompt=request.prompt[-_LONGEST_PROMPT:],
        max_tokens=_LENGTH,
        logprobs=TOP,
        ignore_eos=True,
    )
    if name == "min_p":
        yield trial(temperature=1.5, min_p=1.0)
        yield trial(temperature=0.5, min_p=0.5)
        return
    value = getattr(request, name)
    if name.endswith("penalty"):
        value = -2.0 if len(request.prompt) % 2 else 2.0
    elif name == "logit_bias":
        value = {token: bias or 1.0 for token, bias in value.items()} | {request.prompt[-1]: 5.0}
    yield trial(temperature=COLD, **{name: value})
