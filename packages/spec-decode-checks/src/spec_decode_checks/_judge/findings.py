"""Many problems become few findings, each with its smallest request and a way to replay it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from .._engine import Completion
from .._recording import CandidateRecording, ReferenceRecording, Trial
from .._report import Excerpt, Finding
from .noise import Noise
from .problems import Problem
from .tally import Tally

_BEFORE, _AFTER = 24, 8
_FEWEST_FOR_A_MEAN = 200


def replay_command(candidate: CandidateRecording, reference: ReferenceRecording, check: str) -> str:
    """A check's requests depend on the arguments alone, so it meets the same batches again."""
    effort = candidate.effort
    words = ["spec-decode-checks", "run", *candidate.arguments, *reference.arguments]
    words += ["--only", check if check in (*effort.checks, "greedy") else effort.checks[0]]
    if effort.quick:
        words.append("--quick")
    if check == "sampling":
        words += ["--sampled-tokens", str(effort.sampled_tokens), "--seed", str(effort.seed)]
    return shlex.join(words)


def crash_findings(candidate: CandidateRecording, reference: ReferenceRecording) -> list[Finding]:
    groups = defaultdict(list)
    for crash in candidate.crashes:
        if crash.signature != reference.shared_crash:
            groups[crash.check, crash.signature].append(crash)
    return [
        Finding(
            check=check,
            kind="crash",
            message=crashes[0].summary,
            count=len(crashes),
            requests=list(min(crashes, key=lambda crash: len(crash.requests)).requests),
            traceback=crashes[0].traceback,
            replay=replay_command(candidate, reference, check),
        )
        for (check, _), crashes in groups.items()
    ]


def trial_findings(
    candidate: CandidateRecording, reference: ReferenceRecording, tally: Tally, noise: Noise
) -> list[Finding]:
    groups = defaultdict(list)
    for check, number, problem in (*tally.problems, *_statistical_problems(tally, noise)):
        groups[check, problem.kind].append((candidate.trials[number], problem))
    findings = []
    for (check, kind), group in groups.items():
        trial, problem = min(group, key=_size)
        findings.append(
            Finding(
                check=check,
                kind=kind,
                message=problem.message,
                count=len(group),
                requests=[trial.case.request],
                position=problem.position,
                excerpt=_excerpt(trial, problem.position, reference.pieces),
                replay=replay_command(candidate, reference, trial.case.check),
            )
        )
    return findings


def _statistical_problems(tally: Tally, noise: Noise) -> Iterator[tuple[str, int, Problem]]:
    for evidence in (tally.reported, tally.unreported):
        if evidence.alarm_at is not None:
            symptom, number = evidence.strongest()
            strength = int(max(log10 for _, log10 in evidence.history))
            message = f"{symptom} (p < 1e-{strength}, plain after {evidence.alarm_at:,} tokens)"
            yield "sampling", number, Problem("wrong distribution", None, message)
            break
    gaps = tally.all_gaps()
    if len(gaps) >= _FEWEST_FOR_A_MEAN and gaps.max() <= noise.tolerance:
        mean = float(gaps.mean())
        if mean > noise.mean_tolerance:
            number = max(tally.gaps, key=lambda n: tally.gaps[n].max())
            message = f"the mean gap is {mean:.2g}, and noise explains {noise.mean_tolerance:.2g}"
            position = int(tally.gaps[number].argmax())
            yield "logprobs", number, Problem("steady logprob error", position, message)


def _size(item: tuple[Trial, Problem]) -> int:
    trial, problem = item
    request = trial.case.request
    generated = (request.max_tokens or 0) if problem.position is None else problem.position
    return len(request.prompt) + generated


def _excerpt(trial: Trial, position: int | None, pieces: dict[int, str]) -> Excerpt | None:
    if position is None or position < 0 or not isinstance(trial.answer, Completion):
        return None
    prompt, tokens = trial.case.request.prompt, trial.answer.tokens
    texts = [pieces.get(token, f"[{token}]") for token in prompt + tokens]
    at = len(prompt) + position
    start = max(at - _BEFORE, 0)
    return Excerpt(
        prompt=texts[start : len(prompt)],
        before=texts[max(start, len(prompt)) : at],
        token=texts[at],
        after=texts[at + 1 : at + 1 + _AFTER],
    )
