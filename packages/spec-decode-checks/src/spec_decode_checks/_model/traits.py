"""What a failure may need. These names are part of findings' ids, and so never change."""

from collections.abc import Collection

import msgspec

from .case import Case
from .requests import COLD, DEFAULTS, Request, fields_set, is_deterministic
from .scenario import Abort, ExhaustKvCache, Preempt, ProfileRun, Scenario, Submit, Wait, submits

Traits = frozenset[str]

# Beside the names of a request's fields.
EOS, LONG, CONTEXT_END, MAX_TOKENS = "eos", "long", "context-end", "max_tokens"
NEIGHBOURS, HISTORY, LONG_LIST = "neighbours", "history", "long-list"
LATE_ARRIVAL, ABORT, PREEMPTION, PROFILE_RUN = "late-arrival", "abort", "preemption", "profile-run"

# Every request of a run has these about it, so only an experiment shows that they are needed.
AMBIENT = frozenset({NEIGHBOURS, HISTORY})
OTHER_REQUESTS = AMBIENT | {LATE_ARRIVAL, ABORT, PREEMPTION, PROFILE_RUN}
# They show a wrong answer more often than they cause it.
SHOWING = frozenset({"logprobs", "logprobs_mode"})
LONGEST_SHORT, LATEST_EARLY = 100, 48
_LONGEST_SHORT_LIST = 32
# A check may allow or bias all of a text's tokens.
_LONGER_BY_NATURE = {"allowed_token_ids": 256, "logit_bias": 256}


def parameters_of(request: Request) -> Traits:
    """Those that `keeping` can take away."""
    names = fields_set(request) - {"ignore_eos"}
    return frozenset(names if request.ignore_eos or _has_grammar(request) else names | {EOS})


def keeping(request: Request, names: Collection[str]) -> Request:
    """Without its other parameters. One that had a single right answer still has."""
    fields = {name: value for name, value in DEFAULTS.items() if name not in names}
    plainer = msgspec.structs.replace(request, **fields)
    heeds_eos = not request.ignore_eos and (EOS in names or _has_grammar(plainer))
    temperature = (
        COLD if is_deterministic(request) and not is_deterministic(plainer) else plainer.temperature
    )
    return msgspec.structs.replace(plainer, ignore_eos=not heeds_eos, temperature=temperature)


def with_short_lists(request: Request) -> Request:
    """The entries that are aimed at a token come last."""
    cut: dict[str, object] = {}
    for name in DEFAULTS:
        most = _LONGER_BY_NATURE.get(name, _LONGEST_SHORT_LIST)
        if isinstance(value := getattr(request, name), tuple | dict) and len(value) > most:
            entries = [*value.items()] if isinstance(value, dict) else value
            cut[name] = type(value)(entries[-most:])
    return msgspec.structs.replace(request, **cut) if cut else request


def traits_of(case: Case, reached: int | None = None) -> Traits:
    """`reached` is how many tokens the failing request emitted before it went wrong."""
    traits = _events(case.scenario) | ({HISTORY} if case.earlier else set())
    watched = {step.request for step in case.scenario if isinstance(step, Wait | Abort)}
    for number, submit in enumerate(submits(case.scenario)):
        if case.failing_request in (None, number):
            request = submit.request
            traits |= parameters_of(request) - ({"stream"} if number in watched else set())
            traits |= set() if with_short_lists(request) is request else {LONG_LIST}
            output = (request.max_tokens or 0) if reached is None else reached
            if request.max_tokens is None:
                traits |= {CONTEXT_END, LONG}
            elif len(request.prompt) + output > LONGEST_SHORT:
                traits.add(LONG)
    return frozenset(traits)


def stated(traits: Traits) -> list[str]:
    """Without those that another brings with it, always or as one way to come about."""
    implied = {LONG: {CONTEXT_END}, NEIGHBOURS: {LATE_ARRIVAL, ABORT, PREEMPTION}}
    return sorted(name for name in traits if not traits & implied.get(name, set()))


def _events(scenario: Scenario) -> set[str]:
    kinds = [type(step) for step in scenario]
    after_a_wait = kinds[kinds.index(Wait) :] if Wait in kinds else []
    occur = {
        NEIGHBOURS: kinds.count(Submit) > 1,
        LATE_ARRIVAL: Submit in after_a_wait,
        ABORT: Abort in kinds,
        PREEMPTION: Preempt in kinds or ExhaustKvCache in kinds,
        PROFILE_RUN: ProfileRun in kinds,
    }
    return {name for name, occurs in occur.items() if occurs}


def _has_grammar(request: Request) -> bool:
    return request.regex is not None or request.json_schema is not None
