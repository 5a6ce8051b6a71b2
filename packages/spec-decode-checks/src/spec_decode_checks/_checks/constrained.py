"""Sampling under each parameter whose effect raw logprobs do not show.

Where an engine gives processed logprobs, its draws are weighed against those. Elsewhere each is set
beside a draw of the reference.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from .._model.recording import RequestResponse
from .._model.requests import PARAMETERS, TOP, UNMODELLED, Request, aimed_at, constraints_of
from .._model.scenario import Submit
from .._oracles.repeats import LONGEST_OUTPUT
from . import _conversations as asked
from ._boundary import boundary_at
from ._check import Covered, Observed, Plan, Situation
from ._contexts import Seen, by_promise, with_a_lifted_token
from ._factory import Fields, RequestFactory
from ._focus import Race, look
from ._steering import as_regex

_NAMES = [name for name, row in PARAMETERS.items() if name in UNMODELLED and (row.values or row.at)]
# No top-k or top-p, whose edge noise can move at one context for good.
_TEMPERATURES = (0.7, 1.0)
_SPELLABLE = re.compile(r"[\w ,.:;]+", re.ASCII)
_RIVALS = 3
_SHARE, _LONG_OUTPUT, _FEWEST_DRAWS = 0.4, 20, 40


class ConstrainedSampling(Situation):
    name = "constrained-sampling"
    is_seeded = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        draws = int(_SHARE * factory.workload.sampled_tokens / LONGEST_OUTPUT)
        seen = by_promise((yield from look(self.ask, factory, draws // 16)))
        seen.sort(key=lambda one: (not one.is_drafted, not _few_choices(factory, one, {})))
        if not (contexts := seen[: factory.workload.repeats // 2 + 1]):
            return
        trial = partial(factory.request, contexts[0].prompt, 2, temperature=1.0)
        lifts = bool((yield from self._served([trial(logit_bias={contexts[0].prompt[0]: 1.0})])))
        requests = [
            request
            for number, one in enumerate(contexts)
            for request in _constrained(factory, one, number, lifts and not number % 2)
        ]
        mode: Fields = {"logprobs_mode": "processed_logprobs"}
        is_listed = factory.capabilities.top_logprobs
        if not (is_listed and (yield from self._served([trial(logprobs=TOP, **mode)]))):
            mode = {"logprobs": None}
        # Long outputs show an error that has one direction, and the race one that has not.
        longer = (replace(r, max_tokens=_LONG_OUTPUT, **mode) for r in requests)
        served = [e.request for e in (yield from self._served([*longer]))]
        race = Race(self.ask)
        short = [replace(request, max_tokens=LONGEST_OUTPUT) for request in served]
        if "logprobs_mode" in mode:
            yield from race.narrow(short, draws)
        else:
            # Nothing shows yet which is wrong, so each constraint gets its share, at few contexts.
            few = short[: len(short) // len(contexts) * (1 + (not factory.workload.quick))]
            for request in few:
                yield from race.draw(request, draws // len(few))
            again = draws * LONGEST_OUTPUT // (2 * _LONG_OUTPUT * max(len(served), 1))
            for request in served:
                yield from race.draw(request, again)

    def _served(self, requests: Sequence[Request]) -> Plan[list[RequestResponse]]:
        return [e for e in (yield from self.play(tuple(map(Submit, requests)))) if e.completion]

    def work(self, factory: RequestFactory) -> float:
        return 2 * _SHARE * factory.workload.sampled_tokens

    def occurred(self, observed: Observed) -> Covered:
        weighed = [r.response.request for r in observed.judged if r.is_weighed]
        counts = {
            name: sum(name in constraints_of(request) for request in weighed)
            for name in sorted({name for request in weighed for name in constraints_of(request)})
        }
        if max(counts.values(), default=0) < _FEWEST_DRAWS:
            return Covered("uncovered", "too few draws could be weighed: raise --sampled-tokens")
        is_exact = any(request.logprobs_mode != "raw_logprobs" for request in weighed)
        how = "by their processed logprobs" if is_exact else "beside the reference's"
        detail = ", ".join(f"{count:,} with {name}" for name, count in counts.items())
        return Covered("passed", f"draws, judged {how}: {detail}")


def _constrained(
    factory: RequestFactory, seen: Seen, number: int, lifts: bool
) -> Iterator[Request]:
    """Each takes effect at the first drafted position, on the top token's rival or on itself."""
    best = seen.scores.ids[len(seen.lead), :2]
    tokens = (*seen.lead, int(best[(number + 1) % len(best)]))
    boundary = boundary_at(factory, seen.prompt, tokens, len(seen.lead))
    heat = _TEMPERATURES[number % len(_TEMPERATURES)]
    common: Fields = {"temperature": heat, "logprobs": TOP, "ignore_eos": False}
    adapters = itertools.islice(itertools.cycle(factory.adapters), number, number + 1)
    lifted = with_a_lifted_token(factory, seen) if lifts else {}
    for fields in (
        *(aimed_at(boundary, name, turn=number) for name in _NAMES),
        *({"lora": a} for a in adapters),
    ):
        tight = _few_choices(factory, seen, lifted) if "regex" in fields else {}
        yield factory.request(seen.prompt, _LONG_OUTPUT, **common | lifted | fields | tight)
    features, chat = factory.capabilities.features, asked.plain(asked.LENGTHS[number])
    if not (prompt := factory.encode(chat)) or len(prompt) + 2 * _LONG_OUTPUT > factory.limit:
        return
    in_a_chat: dict[str, Fields] = {
        "parsers": {"chat": chat},
        "json-schema": {"json_schema": asked.SCHEMA},
        "reasoning": {"thinking_token_budget": 1 + number},
    }
    for fields in (fields for feature, fields in in_a_chat.items() if feature in features):
        yield factory.request(prompt, _LONG_OUTPUT, **common, **fields)


def _few_choices(factory: RequestFactory, seen: Seen, lifted: Fields) -> Fields:
    """A grammar that refuses many drafts. It leaves the top token, and rivals that few suggest."""
    best = [token for token in seen.scores.ids[len(seen.lead)].tolist() if token >= 0]
    top, others = best[0], best[2:]
    texts = (factory.decode((token,)) for token in (top, *(lifted.get("logit_bias") or others)))
    own, *rivals = (text[:1] for text in texts)
    rivals = [rival for rival in rivals if _SPELLABLE.fullmatch(rival) and rival != own][:_RIVALS]
    lead = factory.decode(seen.lead)
    if not (own and rivals and _SPELLABLE.fullmatch(lead + own)):
        return {}
    return {"regex": rf"{as_regex(lead)}[{own}{''.join(rivals)}][\n -~]*"}


CHECKS = (ConstrainedSampling(),)
