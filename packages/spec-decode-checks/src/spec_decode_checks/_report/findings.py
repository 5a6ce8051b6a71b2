"""Many problems become few findings, each with its smallest request and its scenario."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from .._checks import REGISTRY
from .._model.recording import START, CandidateRecording, Exchange, ReferenceRecording
from .._model.report import Excerpt, Finding
from .._model.scenario import crash_in, submits
from .._oracles.judgement import Judgement
from .._oracles.problems import Problem

_BEFORE, _AFTER = 24, 8

# From a check's name, or from none for the whole run, to a command.
Replay = Callable[[str], str]


def answer_findings(
    judgements: Sequence[Judgement], checks: Sequence[str], pieces: dict[int, str], replay: Replay
) -> Iterator[Finding]:
    owners = {kind: name for name in checks for kind in REGISTRY[name].claims}
    groups = defaultdict(list)
    for judgement in judgements:
        exchange = judgement.exchange
        for problem in {problem.kind: problem for problem in judgement.problems}.values():
            if not problem.echoes:
                owner = owners.get(problem.kind, exchange.episode.check)
                groups[owner, problem.kind].append((exchange, problem))
    for (check, kind), group in groups.items():
        exchange, problem = min(group, key=_size)
        yield Finding(
            check=check,
            kind=kind,
            message=problem.message,
            count=len(group),
            requests=[exchange.request],
            position=problem.position,
            excerpt=_excerpt(exchange, problem.position, pieces),
            replay=replay("" if problem.needs_whole_run else exchange.episode.check),
            scenario=exchange.episode.scenario,
        )


def crash_findings(
    candidate: CandidateRecording, reference: ReferenceRecording, replay: Replay
) -> Iterator[Finding]:
    groups = defaultdict(list)
    for episode in candidate.episodes:
        if (crash := crash_in(episode.trace)) and crash.signature not in reference.shared_crashes:
            groups[episode.check, crash.signature].append((episode, crash))
    for (name, _), group in groups.items():
        (first, crash), check = group[0], REGISTRY.get(name)
        scenario = min((episode.scenario for episode, _ in group), key=len)
        yield Finding(
            check=name,
            kind="crash",
            message=check.explain(crash, first, candidate.episodes) if check else crash.summary,
            count=len(group),
            requests=[submit.request for submit in submits(scenario)],
            traceback=crash.traceback,
            replay=replay(name),
            scenario=scenario,
        )


def other_findings(
    candidate: CandidateRecording, reference: ReferenceRecording, replay: Replay
) -> Iterator[Finding]:
    if candidate.identity is not None and candidate.identity.probes != reference.identity.probes:
        message = "the candidate and the reference turn the same prompt into other tokens"
        yield Finding(
            check=START, kind="wrong prompt", message=message, replay=replay(START), scenario=()
        )
    for name in candidate.effort.checks:
        episodes = [episode for episode in candidate.episodes if episode.check == name]
        for episode, problem in REGISTRY[name].judge(episodes):
            yield Finding(
                check=name,
                kind=problem.kind,
                message=problem.message,
                replay=replay(name),
                scenario=episode.scenario,
            )


def _size(item: tuple[Exchange, Problem]) -> int:
    exchange, problem = item
    request = exchange.request
    generated = (request.max_tokens or 0) if problem.position is None else problem.position
    return len(request.prompt) + generated


def _excerpt(exchange: Exchange, position: int | None, pieces: dict[int, str]) -> Excerpt | None:
    answer, prompt = exchange.completion, exchange.request.prompt
    if answer is None or position is None or not 0 <= position < len(answer.tokens):
        return None
    texts = [pieces.get(token, f"[{token}]") for token in prompt + answer.tokens]
    at = len(prompt) + position
    start = max(at - _BEFORE, 0)
    return Excerpt(
        prompt=texts[start : len(prompt)],
        before=texts[max(start, len(prompt)) : at],
        token=texts[at],
        after=texts[at + 1 : at + 1 + _AFTER],
    )
