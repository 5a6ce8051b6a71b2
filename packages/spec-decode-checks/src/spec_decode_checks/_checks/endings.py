"""All that ends a request."""

import itertools
from typing import Any

from .._model.parameters import Spot
from .._model.recording import Exchange
from .._model.requests import Request, Tokens
from .._model.scenario import PREFILL_SPEEDUP, Submit
from ._boundary import BOUNDARY_TOP, OTHER_PATHS, AimedCheck, BoundaryCheck, aimed, changed
from ._check import Covered, Observed, Plan
from ._material import Fields, Material, Window
from ._steering import towards

# Beyond this, few requests fill the context, and they share all but their ending.
_CHEAP_CONTEXT = 2048


class MaxTokens(AimedCheck):
    ends_by_length = True
    has_neighbours = False


class Eos(BoundaryCheck):
    name = "eos"
    works_on_text = True

    def plan(self, material: Material) -> Plan[None]:
        """Cut each text that ended short of its EOS, once as it is and once after a copy."""

        def submit(prompt: Tokens, length: int, **more: Any) -> Submit:
            fields = {"logprobs": BOUNDARY_TOP, "ignore_eos": False} | material.stepwise | more
            return Submit(material.request(prompt, length, **fields))

        length, repeats = material.effort.greedy_tokens, material.effort.repeats
        ended = _ended((yield from self.ask(submit(p, length) for p in material.prompts[:32])))
        if len(ended) < repeats and not material.is_text:
            # Only the EOS can follow a whole match, which tells its id.
            known = ended or _ended(
                (yield from self.ask([submit(material.short(0), 4, regex="a")]))
            )
            for steering in towards(known[0].tokens[-1]) if known else ():
                starts = (material.short(number) for number in range(2 * repeats))
                ended += _ended(
                    (yield from self.ask(submit(p, length, **steering) for p in starts))
                )
                if len(ended) >= repeats:
                    break
        batch, longest = [], material.longest_block
        for offset in range(longest):
            for exchange in ended[:repeats]:
                whole, bias = exchange.request.prompt + exchange.tokens, exchange.request.logit_bias
                cut = whole[: max(len(whole) - material.lead - offset - 1, 1)]
                for start in (cut, whole[-longest - 8 :] + cut):
                    batch.append(submit(start, material.lead + longest + 4, logit_bias=bias))
        yield from self.ask(batch)


def _ended(answered: list[Exchange]) -> list[Exchange]:
    """The longest first."""
    ended = (e for e in answered if e.completion and e.completion.finish_reason == "stop")
    return sorted(ended, key=lambda exchange: -len(exchange.tokens))


class ContextEnd(BoundaryCheck):
    name = "max-model-len"
    ends_by_length = True

    def plan(self, material: Material) -> Plan[None]:
        """Send each alone: one sequence at the end of its context stops a whole batch's drafts."""
        context, windows = material.info.max_model_len, self._windows(material)
        # Where no prompt may come that near to the end, whole blocks lie between.
        longest_prompt = material.capabilities.layout.longest_prompt or context
        excess = max(context - material.lead - 1 - longest_prompt, 0)
        run_up = -(-excess // material.longest_block) * material.longest_block
        for offset in range(material.longest_block):
            for window in windows:
                # The prompt opens the text too, since a drafter copies from the earliest match.
                opening = (window if context <= _CHEAP_CONTEXT else windows[0]).prompt
                length = context - material.lead - run_up - offset - 1
                prompt = material.padded(window.prompt, length, opening)
                request = Request(
                    prompt=prompt,
                    max_tokens=None,
                    logprobs=BOUNDARY_TOP,
                    ignore_eos=True,
                    **material.stepwise,
                )
                yield from self.ask([Submit(material.within_reach(request))])

    def work(self, material: Material) -> float:
        requests = len(self._windows(material)) * material.longest_block
        return requests * material.limit / PREFILL_SPEEDUP

    def without_requests(self, observed: Observed) -> Covered:
        if observed.limit == observed.info.max_model_len:
            return super().without_requests(observed)
        return Covered("uncovered", f"raise --max-length to {observed.info.max_model_len}")

    def _windows(self, material: Material) -> list[Window]:
        if material.limit < material.info.max_model_len:
            return []
        repeats = material.effort.repeats
        return material.windows[
            : repeats if material.limit <= _CHEAP_CONTEXT else repeats // 3 or 1
        ]


class TwoBoundaries(AimedCheck):
    is_optional = True
    ends_by_length = True
    has_neighbours = False

    def plan(self, material: Material) -> Plan[None]:
        groups = aimed(material, self.aims[0], material.effort.repeats // 2)
        batch = [submit for group in groups for submits in group for submit in submits]
        yield from self.ask(batch)
        for number, fields in enumerate(() if material.effort.quick else OTHER_PATHS):
            yield from self.ask(changed(s, fields) for s in batch[number :: 2 * len(OTHER_PATHS)])


def _stop_tokens(spot: Spot) -> list[Fields]:
    return [{"stop_token_ids": (spot.token,)}] if spot.is_new else []


def _stop_strings(spot: Spot) -> list[Fields]:
    return [{"stop": (text,)} for text in spot.new_texts()]


def _max_tokens(spot: Spot) -> list[Fields]:
    return [{"max_tokens": len(spot.earlier) + 1}]


def _min_tokens(spot: Spot) -> list[Fields]:
    """Once with the stop just allowed, and once with it just forbidden."""
    position = len(spot.earlier)
    return [
        stop | {"min_tokens": n} for stop in _stop_tokens(spot) for n in (position, position + 1)
    ]


def _two_boundaries(spot: Spot) -> list[Fields]:
    """Each kind of ending at this token, with each other kind at it or at the one before."""
    if not (spot.earlier and spot.is_new and spot.text in spot.new_texts()):
        return []
    position, text = len(spot.earlier), spot.previous_text
    if spot.earlier.count(spot.earlier[-1]) > 1 or not (text.strip() and text.isascii()):
        return []
    here = _endings(spot.token, spot.text, position + 1)
    before = _endings(spot.earlier[-1], text, position)
    return [
        *(one | other for one, other in itertools.combinations(here, 2)),
        *(here[one] | before[other] for one, other in itertools.permutations(range(len(here)), 2)),
        {"stop": (spot.text, text)},
        {"stop": (spot.text, text), "min_tokens": position},
        {"stop_token_ids": (spot.token, spot.earlier[-1]), "min_tokens": position},
    ]


def _endings(token: int, text: str, length: int) -> list[Fields]:
    return [{"stop_token_ids": (token,)}, {"stop": (text,)}, {"max_tokens": length}]


CHECKS = (
    AimedCheck("stop-tokens", _stop_tokens, "stop_token_ids"),
    AimedCheck("stop-strings", _stop_strings, "stop"),
    Eos(),
    MaxTokens("max-tokens", _max_tokens, "max_tokens"),
    AimedCheck("min-tokens", _min_tokens, "min_tokens"),
    ContextEnd(),
    TwoBoundaries("two-boundaries", _two_boundaries),
)
