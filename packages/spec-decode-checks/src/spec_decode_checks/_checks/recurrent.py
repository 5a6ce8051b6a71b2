"""Where a recurrent layer's state is saved, restored or rolled back.

Unlike a KV cache it has one value for a whole sequence, so a wrong one spoils all that follows.
"""

from collections.abc import Iterator

from .._model.recording import RequestResponse, ScenarioRun, responses
from .._model.scenario import Chunk, Preempt, Submit, Wait, counted_in
from ._boundary import BOUNDARY_TOP, listed
from ._check import Covered, Observed, Plan, Situation
from ._factory import RequestFactory

_OUTPUT, _QUESTION = 12, 6
# A short convolution keeps the last three inputs.
_CONVOLUTION = 4
_USUAL_BUDGET = 128


class RecurrentState(Situation):
    name = "recurrent-state"
    needs = frozenset({"recurrent", "steps"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        # A prefill of these lengths looks like a verification, or leaves the convolution short.
        few = range(1, max(factory.longest_block, _CONVOLUTION) + 2)
        yield from self.ask(_fresh(factory, length, 700) for length in few[1:])
        for end in _block_ends(factory):
            crossing = yield from self.ask(_crossing(factory, end))
            yield from self.ask(_next_turn(factory, turn, end) for turn in crossing)
            yield from self.ask(_fresh(factory, end + more, 900) for more in (-1, 0, *few))
        # Alone, a prompt is cut at the budget, and resumed with what is left.
        budget = factory.token_budget or _USUAL_BUDGET
        for left in few if budget + few[-1] + _OUTPUT < factory.limit else ():
            yield from self.ask([_fresh(factory, budget + left, 1100)])
        if "preempt" in factory.capabilities.features:
            host = factory.varied(0, factory.short(0), 4 * _OUTPUT, stream=True)
            guest = _fresh(factory, min(5 * budget, factory.limit - _OUTPUT - 1), 1300, True)
            yield from self.play((host, Wait(0, 1), guest, Wait(0, 2), Preempt()))

    def work(self, factory: RequestFactory) -> float:
        return 400 * factory.workload.repeats

    def occurred(self, observed: Observed) -> Covered:
        block = observed.capabilities.layout.block_size or observed.limit
        judged = [result.response for result in observed.judged]
        offsets = {offset for each in judged for offset in _at_block_ends(each, block, observed)}
        detail = f"{len(judged)} requests"
        if not offsets:
            remedy = f"enable prefix caching, and allow sequences of {block + 2 * _OUTPUT} tokens"
            return Covered("uncovered", f"{detail}; none passed a block's end: {remedy}")
        if observed.offsets:
            answers = (each.completion for each in judged if each.completion)
            rejected = sum(kept < made for answer in answers for made, kept in answer.drafts)
            detail += f"; {rejected} drafts rejected; a block ended at offsets "
            detail += listed(sorted(offsets))
            if offsets == {0}:
                return Covered("uncovered", f"{detail}: give prompts that get drafts accepted")
        hits = sum(counted_in(each.trace).cached_tokens or 0 for each in observed.scenario_runs)
        detail += f"; {hits:,} tokens restored from the cache"
        is_cut = any(map(_has_preempted_a_prefill, observed.scenario_runs))
        return Covered("passed", f"{detail}; {'a' if is_cut else 'no'} prefill was preempted")


def _block_ends(factory: RequestFactory) -> list[int]:
    """A drafter's cache hit drops its last block, so it takes two to restore a state."""
    ends = (factory.kv_block, 2 * factory.kv_block)
    return [end for end in ends if end + 2 * _OUTPUT <= factory.limit]


def _fresh(factory: RequestFactory, length: int, start: int, stream: bool = False) -> Submit:
    """A prompt that no cache holds."""
    prompt = factory.filler(length, start + 7 * length)
    return Submit(factory.request(prompt, _OUTPUT, logprobs=BOUNDARY_TOP, stream=stream))


def _crossing(factory: RequestFactory, end: int) -> Iterator[Submit]:
    """The block ends at each place of the first verifications, accepted or rejected."""
    for number in range(factory.longest_block * (factory.workload.repeats // 2 + 1)):
        length = max(end - factory.lead - number % (2 * factory.longest_block), 2)
        prompt = factory.padded(factory.short(number), length, start=end + 19 * number)
        fields = {"logprobs": BOUNDARY_TOP} | factory.stepwise
        yield Submit(factory.request(prompt, end - length + _OUTPUT // 2, **fields))


def _next_turn(factory: RequestFactory, turn: RequestResponse, end: int) -> Submit:
    """It starts from the state that the first turn saved while it verified."""
    prompt = (turn.request.prompt + turn.tokens)[: end + _QUESTION]
    return Submit(factory.request(prompt, _OUTPUT, logprobs=BOUNDARY_TOP))


def _at_block_ends(response: RequestResponse, block: int, observed: Observed) -> list[int]:
    start, offsets = len(response.request.prompt), observed.offsets_in(response)
    return [offset for n, offset in enumerate(offsets) if n and (start + n) % block == 0]


def _has_preempted_a_prefill(scenario_run: ScenarioRun) -> bool:
    """Both were running, and the guest had given no token when the host gave its second."""
    chunks = [event.request for event in scenario_run.trace if isinstance(event, Chunk)]
    is_whole = len([*responses(scenario_run)]) == (counted_in(scenario_run.trace).preemptions or 0)
    return Preempt() in scenario_run.scenario and is_whole and chunks[:2] == [0, 0]


CHECKS = (RecurrentState(),)
