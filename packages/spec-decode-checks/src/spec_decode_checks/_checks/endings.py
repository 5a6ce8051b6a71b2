"""All that ends a request."""

from .._model.requests import Request, Tokens
from .._model.scenario import Submit
from .._model.side import EngineInfo
from ._boundary import BOUNDARY_TOP, AimedCheck, BoundaryCheck, Fields, Spot
from ._check import Covered, Plan
from ._material import Material

# Beyond this, the prefills that reach the end of the context cost more than all other checks.
_LONGEST_FILLED_CONTEXT = 8192


class MaxTokens(AimedCheck):
    ends_by_length = True
    has_neighbours = False


class Eos(BoundaryCheck):
    name = "eos"

    def plan(self, material: Material) -> Plan[None]:
        """Cut each text that ended short of its EOS, once as it is and once after a copy."""

        def submit(prompt: Tokens, length: int) -> Submit:
            return Submit(material.request(prompt, length, logprobs=BOUNDARY_TOP, ignore_eos=False))

        natural = yield from self.ask(
            submit(prompt, material.effort.greedy_tokens) for prompt in material.prompts[:32]
        )
        ended = [
            (exchange.request.prompt, answer.tokens)
            for exchange in natural
            if (answer := exchange.completion) and answer.finish_reason == "stop"
        ]
        ended.sort(key=lambda pair: -len(pair[1]))
        batch, longest = [], material.longest_block
        for offset in range(longest):
            for prompt, tokens in ended[: material.effort.repeats]:
                whole = prompt + tokens
                cut = whole[: max(len(whole) - material.lead - offset - 1, 1)]
                starts = (cut, whole[-longest - 8 :] + cut)
                batch += [submit(start, material.lead + longest + 4) for start in starts]
        yield from self.ask(batch)


class ContextEnd(BoundaryCheck):
    name = "max-model-len"
    ends_by_length = True

    def plan(self, material: Material) -> Plan[None]:
        """Send each alone: one sequence at the end of its context stops a whole batch's drafts."""
        context = material.info.max_model_len
        for offset in range(material.longest_block) if context <= _LONGEST_FILLED_CONTEXT else ():
            length = context - material.lead - offset - 1
            for window in material.windows[: material.effort.repeats]:
                # The prompt opens the text too, since a drafter copies from the earliest match.
                padding = window.prompt + material.filler(length)
                prompt = (padding[: max(length - len(window.prompt), 0)] + window.prompt)[-length:]
                request = Request(
                    prompt=prompt, max_tokens=None, logprobs=BOUNDARY_TOP, ignore_eos=True
                )
                yield from self.ask([Submit(material.within_reach(request))])

    def without_requests(self, info: EngineInfo) -> Covered:
        if info.max_model_len <= _LONGEST_FILLED_CONTEXT:
            return super().without_requests(info)
        remedy = f"start the engines with max_model_len {_LONGEST_FILLED_CONTEXT} or less"
        return Covered("uncovered", remedy)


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


PLACE = 40
CHECKS = (
    AimedCheck("stop-tokens", _stop_tokens),
    AimedCheck("stop-strings", _stop_strings),
    Eos(),
    MaxTokens("max-tokens", _max_tokens),
    AimedCheck("min-tokens", _min_tokens),
    ContextEnd(),
)
