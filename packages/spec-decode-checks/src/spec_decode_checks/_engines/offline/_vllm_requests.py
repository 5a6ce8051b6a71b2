"""The requests of one scenario on their way through vLLM's `LLMEngine`."""

import itertools
from collections import defaultdict
from typing import Any

from ..._model.requests import Completion, Refusal, Tokens
from ..._model.scenario import Aborted, Chunk, Event, Malformed, Refused, Submit
from ..._model.scores import Scores
from ..answers import MalformedAnswer, outcome_of
from ..vllm_params import sampling_fields, verified_steps


class InFlight:
    def __init__(self, engine: Any, name: int) -> None:
        self._engine = engine
        self._name = name
        self._numbers = itertools.count()
        self._submits: dict[int, Submit] = {}
        self._running: set[int] = set()
        # The tokens and the characters that each had after each step.
        self._progress: defaultdict[int, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)])
        self.outputs: dict[int, Any] = {}
        self.events: list[Event] = []

    def submit(self, submit: Submit) -> None:
        from vllm.sampling_params import StructuredOutputsParams

        request, number = submit.request, len(self._submits)
        self._submits[number] = submit
        fields = sampling_fields(request)
        fields["max_tokens"] = request.max_tokens or self._engine.model_config.max_model_len
        if request.regex is not None:
            fields["structured_outputs"] = StructuredOutputsParams(regex=request.regex)
        if refusal := self.add(request.prompt, fields):
            self.events.append(Refused(number, refusal.reason))

    def add(self, prompt: Tokens, fields: dict[str, Any]) -> Refusal | None:
        from vllm import SamplingParams
        from vllm.exceptions import VLLMValidationError

        number = next(self._numbers)
        try:
            params = SamplingParams(**fields, flat_logprobs=True)
            self._engine.add_request(self._id(number), {"prompt_token_ids": list(prompt)}, params)
        except (ValueError, VLLMValidationError) as error:
            return Refusal(str(error))
        self._running.add(number)
        return None

    def wait(self, number: int, tokens: int) -> None:
        while number in self._running and self._progress[number][-1][0] < tokens and self._step():
            pass

    def abort(self, number: int) -> None:
        if number in self._running:
            self._engine.abort_request([self._id(number)])
            self._running.remove(number)
            self.events.append(Aborted(number))

    def finish(self) -> None:
        while self._step():
            pass

    def _id(self, number: int) -> str:
        return f"{self._name}.{number}"

    def _step(self) -> bool:
        if not self._engine.has_unfinished_requests():
            return False
        for result in self._engine.step():
            number, output = int(result.request_id.partition(".")[2]), result.outputs[0]
            submit, progress = self._submits.get(number), self._progress[number]
            if submit is not None and submit.stream:
                tokens, characters = progress[-1]
                new = tuple(output.token_ids[tokens:])
                self.events.append(Chunk(number, new, output.text[characters:]))
            progress.append((len(output.token_ids), len(output.text)))
            if result.finished:
                self._running.discard(number)
                self.outputs[number] = result
                if submit is not None:
                    self.events.append(self._outcome(number, submit, output))
        return True

    def _outcome(self, number: int, submit: Submit, output: Any) -> Event:
        tokens, top = tuple(output.token_ids), submit.request.logprobs
        lengths = [length for length, _ in self._progress[number]]
        metrics = getattr(output, "spec_decode_metrics", None)
        try:
            given = top and output.logprobs is not None
            logprobs = flat_scores(tokens, output.logprobs, top) if top and given else None
        except MalformedAnswer as error:
            return Malformed(number, str(error))
        completion = Completion(
            tokens=tokens,
            text=output.text,
            finish_reason=output.finish_reason,
            logprobs=logprobs,
            drafts=verified_steps(lambda name: getattr(metrics, name, None)),
            blocks=tuple(b - a for a, b in itertools.pairwise(lengths) if b > a),
        )
        return outcome_of(number, completion)


def flat_scores(tokens: Tokens, flat: Any, top: int, skip: int = 0) -> Scores:
    """In vLLM's flat logprobs, each position starts with the emitted token and its rank."""
    try:
        spans = list(zip(flat.start_indices[skip:], flat.end_indices[skip:], strict=True))
        rows = [dict(zip(flat.token_ids[a:b], flat.logprobs[a:b], strict=True)) for a, b in spans]
        ranks = [flat.ranks[a] if b > a else 0 for a, b in spans]
        return Scores.from_mappings(tokens, rows, top, ranks)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise MalformedAnswer(f"the logprobs cannot be read: {error}") from None
