"""What an exploration may vary, how often, and the check that `--only` and `--skip` know it by."""

from typing import NamedTuple

from .._checks import REGISTRY
from .._checks._factory import RequestFactory
from .._model.requests import IN_THE_PROTOCOL, PARAMETERS
from . import requests as tag

LATE, ABORT, PREEMPT, EXHAUST_CACHE = "late arrival", "abort", "preempt", "squeeze"
FULL, MODE = "full batch", "other logprobs mode"
_CHEAP_CONTEXT = 4096


class _Row(NamedTuple):
    chance: float
    check: str = ""  # empty: always allowed


_OF_REQUESTS = {
    tag.DRAWN: _Row(0.2, "sampling"),
    tag.DETERMINISTIC: _Row(0.2),
    tag.SILENT: _Row(0.2),
    tag.SEED: _Row(0.04, "sampling"),
    **{name: _Row(row.chance, row.check) for name, row in PARAMETERS.items() if row.chance},
    "max_tokens": _Row(0.1, "max-tokens"),
    tag.EOS: _Row(0.25, "eos"),
    tag.REHEARSED: _Row(0.12),
    tag.LONG_OUTPUT: _Row(0.015, "long-outputs"),
    tag.LONG_PROMPT: _Row(0.03, "long-prompts"),
    tag.MARK: _Row(0.08, "long-prompts"),
    tag.SHARED_PREFIX: _Row(0.03, "prefix-cache"),
    tag.NEXT_TURN: _Row(0.02, "prefix-cache"),
    tag.ONE_TOKEN: _Row(0.05, "one-token-prompts"),
    tag.LONG_LISTS: _Row(0.1),
    tag.LORA: _Row(0.3, "lora"),
    "json_schema": _Row(0.04, "json-schema"),
    "tools": _Row(0.015, "tool-calls"),
    "reasoning": _Row(0.04, "reasoning"),
    "thinking_token_budget": _Row(0.04, "thinking-budget"),
    "image": _Row(0.06, "images"),
}
_OF_SCENARIOS = {
    LATE: _Row(0.2, "late-arrivals"),
    ABORT: _Row(0.15, "aborts"),
    PREEMPT: _Row(0.15, "preemption"),
    EXHAUST_CACHE: _Row(0.06, "preemption"),
    tag.CONTEXT_END: _Row(0.15, "max-model-len"),
    MODE: _Row(0.08, "logprobs"),
    FULL: _Row(0.015),
}


class Tags(NamedTuple):
    """With the chance that each is proposed."""

    of_requests: dict[str, float]
    of_scenarios: dict[str, float]


def usable_tags(factory: RequestFactory) -> Tags:
    workload, capabilities = factory.workload, factory.capabilities
    in_text = capabilities.is_text_only
    within = {"", *(name for name in workload.wanted if REGISTRY[name].runs_on(capabilities))}
    lacking = {
        tag.LORA: workload.lora is None,
        tag.CONTEXT_END: factory.limit < factory.info.max_model_len,
        MODE: in_text or not capabilities.top_logprobs,
        FULL: in_text or "token-budget" not in workload.wanted,
        PREEMPT: "preempt" not in capabilities.features,
        EXHAUST_CACHE: "squeeze" not in capabilities.features,
        **dict.fromkeys((tag.DETERMINISTIC, tag.LONG_LISTS), in_text),
        **dict.fromkeys(PARAMETERS.keys() - IN_THE_PROTOCOL, in_text),
    }
    cheapness = {tag.CONTEXT_END: min(_CHEAP_CONTEXT / factory.limit, 1)}
    return Tags(
        *(
            {
                name: row.chance * cheapness.get(name, 1)
                for name, row in rows.items()
                if row.check in within and not lacking.get(name)
            }
            for rows in (_OF_REQUESTS, _OF_SCENARIOS)
        )
    )
