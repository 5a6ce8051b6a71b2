"""The candidate goes first: its output decides what it is asked next, and what is rescored."""

import functools
import uuid
from collections.abc import Sequence

import msgspec

from .._engine import Completion, Engine, EngineInfo, Prompt, Refusal, Tokens
from .._errors import UsageError
from .._judge.evidence import Evidence
from .._judge.logprobs import miscounted
from .._options import Effort
from .._plan import batches, boundaries
from .._plan.builtin_prompts import BUILTIN_PROMPTS, QUICK_PROMPTS
from .._plan.material import Material
from .._recording import CandidateRecording
from .identity import identify
from .source import Progress, Source
from .supervisor import GaveUp, Supervisor

_LEAST_CONTEXT = 64
_LEAST_ROOM = 16


def record_candidate(
    source: Source,
    effort: Effort,
    prompts: Sequence[Prompt] | None,
    progress: Progress,
    prompt_arguments: Sequence[str] = (),
) -> CandidateRecording:
    for number, prompt in enumerate(prompts or (), 1):
        if source.context and isinstance(prompt, str):
            _ensure_fits(number, len(prompt.split()), "words", source.context)
    recording = CandidateRecording(
        run_id=uuid.uuid4().hex, effort=effort, arguments=(*source.arguments, *prompt_arguments)
    )
    supervisor = Supervisor(source, recording)
    try:
        progress("starting the candidate", 0)
        recording.identity = supervisor.call("start", lambda e: identify(e, source.is_server))
        if recording.identity is not None:
            _Interview(supervisor, recording, recording.identity.info, progress).run(prompts)
    except GaveUp as reason:
        recording.notes.append(str(reason))
    finally:
        supervisor.close()
    if source.is_server and recording.identity is None:
        raise UsageError(f"{recording.crashes[0].summary}. Start the candidate, or mend its URL")
    return recording


def tokenized_prompts(
    engine: Engine, context: int, prompts: Sequence[Prompt] | None, quick: bool
) -> list[Tokens]:
    if context < _LEAST_CONTEXT:
        raise UsageError(f"max_model_len is {context}: the checks need {_LEAST_CONTEXT} or more")
    if prompts is None:
        builtin = QUICK_PROMPTS if quick else BUILTIN_PROMPTS
        # A model without a chat template gets the message as plain text.
        plain = engine.tokenize([p if isinstance(p, str) else p[0]["content"] for p in builtin])
        either = zip(engine.tokenize(builtin), plain, strict=True)
        chosen = (text if isinstance(chat, Refusal) else chat for chat, text in either)
        return [tokens[-context // 2 :] for tokens in chosen if not isinstance(tokens, Refusal)]
    encoded = []
    for number, tokens in enumerate(engine.tokenize(prompts), 1):
        if isinstance(tokens, Refusal) or not tokens:
            cause = tokens.reason if isinstance(tokens, Refusal) else "it has no tokens"
            raise UsageError(f"cannot encode prompt {number} ({cause}): give it as plain text")
        _ensure_fits(number, len(tokens), "tokens", context)
        encoded.append(tokens)
    return encoded


def _ensure_fits(number: int, length: int, unit: str, context: int) -> None:
    if length > context - _LEAST_ROOM:
        raise UsageError(
            f"prompt {number} has {length} {unit}, and max_model_len {context} leaves room for "
            f"{context - _LEAST_ROOM}: shorten it, or raise max_model_len in the engine's arguments"
        )


class _Interview:
    def __init__(
        self,
        supervisor: Supervisor,
        recording: CandidateRecording,
        info: EngineInfo,
        progress: Progress,
    ) -> None:
        self._supervisor = supervisor
        self._recording = recording
        self._info = info
        self._progress = progress
        self._decode_span = functools.cache(self._decode_uncached)

    def run(self, prompts: Sequence[Prompt] | None) -> None:
        ask, effort = self._supervisor.ask, self._recording.effort
        context = self._info.max_model_len
        encoded = self._supervisor.call(
            "start", lambda engine: tokenized_prompts(engine, context, prompts, effort.quick)
        )
        if encoded is None:
            return
        self._progress("candidate: greedy", 0)
        plan = batches.baseline_batches(self._info, effort, encoded)
        material = Material(self._info, effort, encoded, [t for batch in plan for t in ask(batch)])
        for done, check in enumerate(effort.checks):
            if check == "greedy":
                continue
            self._progress(f"candidate: {check}", 0.5 * done / len(effort.checks))
            if check == "logprobs":
                for batch in batches.logprobs_batches(material):
                    ask(batch)
            elif check == "eos":
                ask(boundaries.eos_batch(material, ask(boundaries.natural_endings_batch(material))))
            elif check == "max-model-len":
                for case in boundaries.context_end_cases(material):
                    ask([case])
            elif check == "sampling":
                self._sample(material)
            elif check == "token-budget":
                self._fill_budget(material)
            else:
                ask(boundaries.boundary_batch(check, material, self._decode))

    def _decode(self, spans: Sequence[Tokens]) -> list[str]:
        return [self._decode_span(span) for span in spans]

    def _decode_uncached(self, span: Tokens) -> str:
        return (self._supervisor.call("greedy", lambda engine: engine.decode([span])) or [""])[0]

    def _sample(self, material: Material) -> None:
        """Stop early on the candidate's own logprobs: the reference is not running yet."""
        evidence, plain_fault, crashing = Evidence(self._info), False, set()
        for number, batch in enumerate(batches.sampling_batches(material)):
            kind = number % batches.FIRST_PASS_ROUNDS
            if number >= batches.FIRST_PASS_ROUNDS and (plain_fault or evidence.alarm_at):
                return
            if kind in crashing:
                continue
            if not (trials := self._supervisor.ask(batch)):
                crashing.add(kind)
            for trial in trials:
                request, answer = trial.case.request, trial.answer
                if request.temperature > 0 and isinstance(answer, Completion) and answer.logprobs:
                    plain_fault |= bool(
                        miscounted(answer)
                        or len(evidence.add(request, answer.tokens, answer.logprobs))
                    )
            share = min(evidence.tokens / material.effort.sampled_tokens, 1)
            self._progress("candidate: sampling", 0.5 + 0.5 * share)

    def _fill_budget(self, material: Material) -> None:
        call, recording = self._supervisor.call, self._recording
        recording.budget = budget = call("token-budget", lambda engine: engine._token_budget())
        if budget is None:
            return
        crashes = len(recording.crashes)
        call("token-budget", lambda engine: engine._profile_run())
        if len(recording.crashes) > crashes:
            summary = (
                f"the profile run failed at the runner's max_num_tokens of {budget.runner_tokens}, "
                f"with the scheduler's max_num_batched_tokens at {budget.scheduler_tokens}: "
                f"{recording.crashes[-1].summary}"
            )
            recording.crashes[-1] = msgspec.structs.replace(recording.crashes[-1], summary=summary)
        if self._supervisor.ask(batches.full_batch(material, budget)):
            recording.budget = call("token-budget", lambda engine: engine._token_budget()) or budget
