"""All that ends a request."""

import itertools
from collections.abc import Sequence
from typing import Any

from .._model.parameters import Boundary
from .._model.recording import RequestResponse
from .._model.requests import Completion, Request, Tokens
from .._model.scenario import PREFILL_SPEEDUP, Submit
from ._boundary import BOUNDARY_TOP, OTHER_PATHS, BoundaryCheck, TargetedCheck, changed, targeted
from ._check import Covered, Observed, Plan
from ._factory import AcceptedBlock, Fields, RequestFactory
from ._steering import towards

# Beyond this, few requests fill the context, and they share all but their ending.
_CHEAP_CONTEXT = 2048


class MaxTokens(TargetedCheck):
    ends_by_length = True
    has_neighbours = False


class StopStrings(TargetedCheck):
    def plan(self, factory: RequestFactory) -> Plan[None]:
        yield from super().plan(factory)
        if "vllm-parameters" in factory.capabilities.features:
            groups = targeted(factory, _kept_stop_strings, factory.workload.repeats // 2)
            kept = [submit for group in groups for submits in group for submit in submits]
            yield from self.ask([*kept, *(changed(submit, {"stream": True}) for submit in kept)])


class Eos(BoundaryCheck):
    name = "eos"
    works_on_text = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Cut each text that ended short of its EOS, once as it is and once after a copy."""

        def submit(prompt: Tokens, length: int, **more: Any) -> Submit:
            fields = {"logprobs": BOUNDARY_TOP, "ignore_eos": False} | factory.stepwise | more
            return Submit(factory.request(prompt, length, **fields))

        length, repeats = factory.workload.greedy_tokens, factory.workload.repeats
        ended = _ended((yield from self.ask(submit(p, length) for p in factory.prompts[:32])))
        if len(ended) < repeats and not factory.is_text:
            # Only the EOS can follow a whole match, which tells its id.
            known = ended or _ended((yield from self.ask([submit(factory.short(0), 4, regex="a")])))
            for steering in towards(known[0].tokens[-1]) if known else ():
                starts = (factory.short(number) for number in range(2 * repeats))
                ended += _ended(
                    (yield from self.ask(submit(p, length, **steering) for p in starts))
                )
                if len(ended) >= repeats:
                    break
        batch, longest = [], factory.longest_block
        for offset in range(longest):
            for response in ended[:repeats]:
                whole, bias = response.request.prompt + response.tokens, response.request.logit_bias
                cut = whole[: max(len(whole) - factory.lead - offset - 1, 1)]
                for start in (cut, whole[-longest - 8 :] + cut):
                    batch.append(submit(start, factory.lead + longest + 4, logit_bias=bias))
        yield from self.ask(batch)


def _ended(answered: list[RequestResponse]) -> list[RequestResponse]:
    """The longest first."""
    ended = (e for e in answered if e.completion and e.completion.finish_reason == "stop")
    return sorted(ended, key=lambda response: -len(response.tokens))


class ContextEnd(BoundaryCheck):
    name = "max-model-len"
    ends_by_length = True

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Send each alone: one sequence at the end of its context stops a whole batch's drafts."""
        context, accepted_blocks = factory.info.max_model_len, self._accepted_blocks(factory)
        # Where no prompt may come that near to the end, whole blocks lie between.
        longest_prompt = factory.capabilities.layout.longest_prompt or context
        excess = max(context - factory.lead - 1 - longest_prompt, 0)
        run_up = -(-excess // factory.longest_block) * factory.longest_block
        for offset in range(factory.longest_block):
            for accepted in accepted_blocks:
                # The prompt opens the text too, since a drafter copies from the earliest match.
                opening = (accepted if context <= _CHEAP_CONTEXT else accepted_blocks[0]).prompt
                length = context - factory.lead - run_up - offset - 1
                prompt = factory.padded(accepted.prompt, length, opening)
                request = Request(
                    prompt=prompt,
                    max_tokens=None,
                    logprobs=BOUNDARY_TOP,
                    ignore_eos=True,
                    **factory.stepwise,
                )
                yield from self.ask([Submit(factory.within_reach(request))])

    def work(self, factory: RequestFactory) -> float:
        requests = len(self._accepted_blocks(factory)) * factory.longest_block
        return requests * factory.limit / PREFILL_SPEEDUP

    def without_requests(self, observed: Observed) -> Covered:
        if observed.limit == observed.info.max_model_len:
            return super().without_requests(observed)
        return Covered("uncovered", f"raise --max-length to {observed.info.max_model_len}")

    def _accepted_blocks(self, factory: RequestFactory) -> list[AcceptedBlock]:
        if factory.limit < factory.info.max_model_len:
            return []
        repeats = factory.workload.repeats
        return factory.accepted_blocks[
            : repeats if factory.limit <= _CHEAP_CONTEXT else repeats // 3 or 1
        ]


class TwoBoundaries(TargetedCheck):
    is_optional = True
    ends_by_length = True
    has_neighbours = False

    def plan(self, factory: RequestFactory) -> Plan[None]:
        groups = targeted(factory, self.targets[0], factory.workload.repeats // 2)
        batch = [submit for group in groups for submits in group for submit in submits]
        yield from self.ask(batch)
        for number, fields in enumerate(() if factory.workload.quick else OTHER_PATHS):
            yield from self.ask(changed(s, fields) for s in batch[number :: 2 * len(OTHER_PATHS)])


class RepetitionDetection(TargetedCheck):
    needs = frozenset({"vllm-parameters"})
    is_optional = True

    def takes_effect_at(self, submit: Submit, rerun: Completion) -> Sequence[int]:
        return [len(rerun.tokens) - 1] if rerun.finish_reason == "repetition" else []


def _repetition(boundary: Boundary) -> list[Fields]:
    """A bias makes the model repeat a token, until that ends the request at the boundary."""
    pattern = {"max_pattern_size": 2, "min_count": len(boundary.earlier) + 1}
    fields: Fields = {"logit_bias": {boundary.token: 100.0}, "repetition_detection": pattern}
    later = {"repetition_detection": pattern | {"min_count": pattern["min_count"] + 4}}
    return [fields, fields | later | {"max_tokens": pattern["min_count"] + 8}][
        not boundary.earlier :
    ]


def _stop_tokens(boundary: Boundary) -> list[Fields]:
    return [{"stop_token_ids": (boundary.token,)}] if boundary.is_new else []


def _stop_strings(boundary: Boundary) -> list[Fields]:
    return [{"stop": (text,)} for text in boundary.new_texts()]


def _kept_stop_strings(boundary: Boundary) -> list[Fields]:
    return [stop | {"include_stop_str_in_output": True} for stop in _stop_strings(boundary)[:1]]


def _max_tokens(boundary: Boundary) -> list[Fields]:
    return [{"max_tokens": len(boundary.earlier) + 1}]


def _min_tokens(boundary: Boundary) -> list[Fields]:
    """Once with the stop just allowed, and once with it just forbidden."""
    position = len(boundary.earlier)
    return [
        stop | {"min_tokens": n}
        for stop in _stop_tokens(boundary)
        for n in (position, position + 1)
    ]


def _two_boundaries(boundary: Boundary) -> list[Fields]:
    """Each kind of ending at this token, with each other kind at it or at the one before."""
    if not (boundary.earlier and boundary.is_new and boundary.text in boundary.new_texts()):
        return []
    position, text = len(boundary.earlier), boundary.previous_text
    if boundary.earlier.count(boundary.earlier[-1]) > 1 or not (text.strip() and text.isascii()):
        return []
    here = _endings(boundary.token, boundary.text, position + 1)
    before = _endings(boundary.earlier[-1], text, position)
    return [
        *(one | other for one, other in itertools.combinations(here, 2)),
        *(here[one] | before[other] for one, other in itertools.permutations(range(len(here)), 2)),
        {"stop": (boundary.text, text)},
        {"stop": (boundary.text, text), "min_tokens": position},
        {"stop_token_ids": (boundary.token, boundary.earlier[-1]), "min_tokens": position},
    ]


def _endings(token: int, text: str, length: int) -> list[Fields]:
    return [{"stop_token_ids": (token,)}, {"stop": (text,)}, {"max_tokens": length}]


CHECKS = (
    TargetedCheck("stop-tokens", _stop_tokens, "stop_token_ids"),
    StopStrings("stop-strings", _stop_strings, "stop", "include_stop_str_in_output"),
    Eos(),
    MaxTokens("max-tokens", _max_tokens, "max_tokens"),
    TargetedCheck("min-tokens", _min_tokens, "min_tokens"),
    ContextEnd(),
    RepetitionDetection("repetition-detection", _repetition, "repetition_detection"),
    TwoBoundaries("two-boundaries", _two_boundaries),
)
