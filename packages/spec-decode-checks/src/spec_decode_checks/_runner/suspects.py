"""Sending suspects again: noise does not repeat at one place in other batches, and a fault does."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from .._engines.launch import Launcher
from .._model.requests import TOP, Request, Tokens, is_deterministic, with_at_most
from .._model.scenario import Finished, Preempt, Submit, outcomes
from .._model.scores import Scores, gaps
from .._model.side import Identity
from .._model.traits import SHOWING, parameters_of
from .._oracles.gaps import all_gaps, own_scores
from .._oracles.lookup import draft_length, offsets_of
from .._oracles.noise import TIMES_THE_LARGEST
from .._oracles.run_result import RunResult
from .._oracles.suspects import Suspect, always_differ, likeliest_faults, row_of

_MOST_SUSPECTS = 16
_FORCED = 100.0
_KEPT = 4
# How many requests run beside each probe. None: all other probes.
_BATCH_SHAPES = (None, 0, 3)

_View = Scores | int  # a position's logprobs, or only its token


@dataclass(frozen=True, eq=False)
class _Probe:
    suspect: Suspect
    request: Request
    before: Tokens  # what it must emit to get to the place
    expected: Scores | None = None  # by the reference, in the run

    def view(self, answer: Finished) -> _View | None:
        suspect, tokens, position = self.suspect, answer.completion.tokens, len(self.before)
        if suspect.comparison is None:
            return tokens[position] if tokens[:position] == self.before < tokens else None
        if suspect.comparison is suspect.result.prompt_comparison:
            scores, position = answer.prompt_scores, suspect.position
        else:
            scores = own_scores(answer.completion) if tokens[:position] == self.before else None
        return row_of(scores, position) if scores is not None and position < len(scores) else None

    def is_off(self, view: _View | None, tolerance: float) -> bool:
        if isinstance(view, Scores):
            return self.expected is None or gaps(view, self.expected)[0] > tolerance
        return view == self.suspect.result.response.tokens[self.suspect.position]


class Repeats(NamedTuple):
    """The numbers of the results whose suspect came again in every batch."""

    faults: set[int]
    # It went with a change far back in the prompt, as a near tie between experts does.
    fragile: set[int]
    # These were not sent, or no probe got to their place, so nothing has shown them to be noise.
    untried: list[Suspect]


def send_again(reference: Launcher, candidate: Launcher, run: RunResult, info: Identity) -> Repeats:
    suspects, tolerance = likeliest_faults(run.suspects, _MOST_SUSPECTS), run.noise.tolerance
    probes = [probe for suspect in suspects for probe in _probes(suspect, info)]
    twins = {probe: _altered(probe) for probe in probes}
    # A near tie between experts can outlast one changed token, and the reference shows how far
    # such a flip goes. A spike within that reach must also outlast another prompt.
    has_flips = run.spikes is not None and run.spikes.reference_count > 0
    reach = TIMES_THE_LARGEST * all_gaps(run.noise.comparisons).max(initial=0) * has_flips
    # So must one that the changed token may not reach, through a layer with a sliding window.
    window = info.capabilities.layout.sliding_window or math.inf
    distant = {
        probe: _reversed(probe)
        for probe in probes
        if probe.suspect.gap <= reach or len(probe.request.prompt + probe.before) > window
    }
    of_candidate = _views(candidate, [*twins, *twins.values(), *distant.values()], info, tolerance)
    tried = [probe.suspect for probe in probes if probe not in of_candidate]  # they came out right
    of_candidate = {probe: views for probe, views in of_candidate.items() if len(views) > 1}
    twins = {probe: twin for probe, twin in twins.items() if probe in of_candidate}
    wanted = (*twins, *twins.values(), *(distant[probe] for probe in twins if probe in distant))
    probes = [probe for probe in wanted if probe in of_candidate]
    of_reference = _views(reference, probes, info) if probes else {}

    def repeats(probe: _Probe) -> bool:
        if probe not in of_reference:
            return False
        if probe.suspect.comparison is None:
            return bool(of_reference[probe]) and not any(
                probe.is_off(view, 0) for view in of_reference[probe]
            )
        sides = of_candidate[probe], [*of_reference[probe], probe.expected]
        own, others = ([view for view in views if isinstance(view, Scores)] for views in sides)
        return always_differ(own, others, tolerance * probe.suspect.comparison.allowance)

    lasting = (p for p in twins if all(map(repeats, (p, twins[p], distant.get(p, p)))))
    faults = {probe.suspect.number for probe in lasting}
    fragile = {probe.suspect.number for probe in twins if repeats(probe)} - faults
    tried += [probe.suspect for probe in twins if len(of_reference[probe]) > 1]
    numbers, contexts = {s.number for s in tried}, {s.context for s in tried} - {None}
    untried = [s for s in run.suspects if s.number not in numbers and s.context not in contexts]
    return Repeats(faults, fragile, untried)


def _views(
    side: Launcher, probes: Sequence[_Probe], info: Identity, tolerance: float | None = None
) -> dict[_Probe, list[_View]]:
    """With a tolerance, a probe drops out as soon as it comes out right."""
    views: dict[_Probe, list[_View]] = {probe: [] for probe in probes}
    with closing(side.open()) as engine:
        can_forget = "preempt" in engine.describe().features
        for shape in _BATCH_SHAPES:
            groups = defaultdict(list)
            for probe in views:
                groups[probe.request.logprobs_mode if shape is None else probe].append(probe)
            for group in groups.values():
                mode = group[0].request.logprobs_mode
                others = [
                    Request(prompt=prompt, max_tokens=8, ignore_eos=True, logprobs_mode=mode)
                    for prompt in info.probes[:shape]
                ]
                if can_forget:
                    engine.run((Preempt(),))
                batch = tuple(map(Submit, [*(probe.request for probe in group), *others]))
                for probe, answer in zip(group, outcomes(batch, engine.run(batch)), strict=False):
                    view = probe.view(answer) if isinstance(answer, Finished) else None
                    if view is not None:
                        views[probe].append(view)
                        if tolerance is not None and not probe.is_off(view, tolerance):
                            del views[probe]
    return views


def _probes(suspect: Suspect, identity: Identity) -> Iterator[_Probe]:
    """The request as it was, and one that is led straight to the place."""
    response = suspect.result.response
    position = suspect.position
    comparison = suspect.comparison
    request, tokens = replace(response.request, n=1), response.tokens
    is_raw = comparison is not None and comparison.is_raw
    expected = row_of(comparison.reference, position) if comparison and is_raw else None
    if comparison is not None and comparison is suspect.result.prompt_comparison:
        yield _Probe(suspect, replace(request, max_tokens=1, min_tokens=0), (), expected)
        return
    room = draft_length(identity.info) + 1

    def from_(start: int, request: Request) -> _Probe:
        left = request.max_tokens and min(request.max_tokens, position + 1 + room) - start
        length = left and max(left, request.min_tokens)
        cut = replace(request, prompt=request.prompt + tokens[:start], max_tokens=length)
        return _Probe(suspect, cut, tokens[start:position], expected)

    if is_deterministic(request) and response.completion is not None:
        offsets = offsets_of(request.prompt, response.completion, identity.info)
        # The prefill emits one token, and the step that was off follows it.
        step = max(position - sum(offsets[position : position + 1]) - 1, 0)
        yield from_(step if parameters_of(request) <= SHOWING else 0, request)
    if comparison is not None and request.chat is None:
        forced = Request(
            prompt=request.prompt,
            max_tokens=request.max_tokens,
            ignore_eos=True,
            logprobs=TOP,
            lora=request.lora,
            logit_bias={tokens[position - 1]: _FORCED} if position else None,
        )
        yield from_(max(position - 1, 0), with_at_most(forced, identity.capabilities.top_logprobs))


def _altered(probe: _Probe) -> _Probe:
    prompt = probe.request.prompt
    place = min(len(prompt) // 4, 1)
    other = next((token for token in reversed(prompt) if token != prompt[place]), prompt[place])
    request = replace(probe.request, prompt=(*prompt[:place], other, *prompt[place + 1 :]))
    return _Probe(probe.suspect, request, probe.before)


def _reversed(probe: _Probe) -> _Probe:
    """But for its last tokens. It starts close to the place, since it would go another way."""
    request, moved = probe.request, max(len(probe.before) - _KEPT, 0)
    text, limit = request.prompt + probe.before[:moved], request.max_tokens
    request = replace(
        request,
        prompt=text[:-_KEPT][::-1] + text[-_KEPT:],
        max_tokens=limit and limit - moved,
        min_tokens=max(request.min_tokens - moved, 0),
    )
    return _Probe(probe.suspect, request, probe.before[moved:])
