"""Requests that arrive, leave or lose their cache while others are in mid-flight."""

from collections.abc import Iterator

from .._model.recording import ScenarioRun
from .._model.scenario import (
    Abort,
    Aborted,
    Chunk,
    ExhaustKvCache,
    Finished,
    Preempt,
    Step,
    Submit,
    Wait,
    counted_in,
    submits,
)
from ._check import Covered, Observed, Plan, Situation
from ._factory import Fields, RequestFactory

# Of the request that the others wait on. A fast server must not be done before they arrive.
_HOST_TOKENS, _QUICK_HOST_TOKENS = 96, 48
_GUEST_TOKENS, _FIRST_TOKENS = 16, 6
_CHUNKED_PROMPT = 300
# A server's cache cannot be taken away, and a larger one takes too long to fill.
_LARGEST_FILLED_CACHE = 8192
_FILLERS = 16
_STATEFUL: Fields = {"regex": "[a-z ]{40}[0-9]*", "min_tokens": 24, "ignore_eos": False}
_OVERLAP = "raise --concurrency, and let the engine run several requests at once"


class LateArrivals(Situation):
    name = "late-arrivals"
    works_on_text = True
    needs = frozenset({"steps"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Guests also take the slots of those before them, which had other parameters."""
        steps: list[Step] = [_host(factory, 0), _host(factory, 1)]
        for number in range(2, 2 * factory.workload.repeats + 2):
            prompt = factory.short(number)
            if number % 3 == 0:
                length = min(_CHUNKED_PROMPT, factory.limit - _GUEST_TOKENS - 1)
                prompt = factory.padded(prompt, length, start=300 + number)
            guest = factory.varied(number, prompt, _GUEST_TOKENS - number % 4, stream=True)
            steps += [Wait(0, 5 * number - 7), guest]
        yield from self.play(tuple(steps))

    def occurred(self, observed: Observed) -> Covered:
        if late := sum(len(_joined(each, hosts=2)) for each in observed.scenario_runs):
            return Covered("passed", f"{late} requests joined others in mid-flight")
        return Covered("uncovered", f"no request joined another in mid-flight: {_OVERLAP}")


class OneTokenPrompts(Situation):
    """A scheduler may take such a request for one that decodes, and pad it to a draft's length."""

    name = "one-token-prompts"
    needs = frozenset({"steps"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Guests come singly, since nothing is padded in a step that has a prefill."""
        length = min(factory.kv_block + 1, factory.limit - _GUEST_TOKENS)
        cached = factory.padded(factory.short(0), length, start=607)
        # A reference may be unable to score after a single token, so these have one right answer.
        single: tuple[Fields, ...] = (
            {"prompt_logprobs": 1},
            {"logprobs": 5},
            {"temperature": 1.0, "top_k": 1},
        )
        guests = [
            Submit(factory.request(factory.short(number)[-1:], _FIRST_TOKENS, **fields))
            for number, fields in enumerate(single)
        ]
        guests += [factory.varied(number, cached, _FIRST_TOKENS) for number in (0, 1)]
        yield from self.ask([factory.varied(0, cached, 1)])
        steps: list[Step] = [_host(factory, 0)]
        for number, guest in enumerate(guests):
            steps += [Wait(0, 2 + 5 * number), guest]
        yield from self.play(tuple(steps))
        yield from self.ask([factory.varied(3, cached, _FIRST_TOKENS)])

    def occurred(self, observed: Observed) -> Covered:
        guests = (guest for each in observed.scenario_runs for guest in _joined(each, hosts=1))
        joined = sum(len(guest.request.prompt) == 1 for guest in guests)
        if not joined:
            lack = "no prompt of one token joined another request in mid-flight"
            return Covered("uncovered", f"{lack}: if the engine takes such prompts, {_OVERLAP}")
        detail = f"{joined} prompts of one token joined another request in mid-flight"
        # Hits are counted by scenario, so only the last request, which runs alone, shows its own.
        last = observed.scenario_runs[-1]
        length = len(submits(last.scenario)[0].request.prompt)
        if counted_in(last.trace).cached_tokens == length - 1:
            return Covered("passed", f"{detail}; a longer one was cached but for one token")
        needs = "prefix caching and the engine's statistics"
        return Covered(
            "passed", f"{detail}; no cached prompt had one token left, which takes {needs}"
        )


class Aborts(Situation):
    name = "aborts"
    works_on_text = True
    needs = frozenset({"steps"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """The first to go is first in the batch, so its neighbours move. Each is retried."""
        steps: list[Step] = [_host(factory, 2), _host(factory, 0), _host(factory, 1)]
        aborted = 0
        for number in range(factory.workload.repeats // 2 + 1):
            request = submits(tuple(steps))[aborted].request
            # Every third is still in its prefill.
            steps += [] if number % 3 == 2 else [Wait(aborted, 2 + 3 * number)]
            retry = factory.varied(number + 2, request.prompt, _GUEST_TOKENS)
            steps += [Abort(aborted), retry, _host(factory, number + 3)]
            aborted = len(submits(tuple(steps))) - 1
        yield from self.play(tuple(steps[:-1]))

    def occurred(self, observed: Observed) -> Covered:
        if cut := sum(_cut_off(scenario_run) for scenario_run in observed.scenario_runs):
            detail = f"{cut} requests aborted in mid-flight"
            return Covered("passed", f"{detail}; {len(observed.judged)} neighbours and retries")
        return Covered("uncovered", f"no request was cut off while another ran: {_OVERLAP}")


class Preemption(Situation):
    name = "preemption"
    needs = frozenset({"steps"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        features, cache = factory.capabilities.features, factory.capabilities.layout.cache_size
        count = factory.workload.repeats // 2 + 2
        if "squeeze" in features:
            batch = list(_needing_a_block(factory, count, 0))
            yield from self.play((*batch, Wait(count - 1, 1), ExhaustKvCache()))
        elif cache and cache <= _LARGEST_FILLED_CACHE:
            block = factory.kv_block
            held = -(-min(cache // _FILLERS, factory.limit // 2) // block) * block
            yield from self.play(tuple(_needing_a_block(factory, cache // held + 1, held)))
        if "preempt" in features:
            batch = [
                factory.varied(n, factory.short(n), 2 * _GUEST_TOKENS, stream=True)
                for n in range(count)
            ]
            # A grammar's state and the count towards min_tokens must outlive the cache.
            batch.append(factory.varied(0, factory.short(count), 2 * _GUEST_TOKENS, **_STATEFUL))
            # A mild penalty may decide no token after it, and so could be lost unseen.
            batch += [
                factory.varied(0, factory.short(0), 2 * _GUEST_TOKENS, frequency_penalty=penalty)
                for penalty in (2.0, -2.0)
            ]
            yield from self.play((*batch, Wait(0, 6), Preempt(), Wait(0, 17), Preempt()))

    def occurred(self, observed: Observed) -> Covered:
        counts = {True: 0, False: 0}
        for each in observed.scenario_runs:
            counts[Preempt() in each.scenario] += counted_in(each.trace).preemptions or 0
        detail = f"{counts[False]} preemptions for lack of cache"
        detail += f" and {counts[True]} forced" if counts[True] else ""
        if counts[False]:
            return Covered("passed", f"{detail}, among {len(observed.judged)} requests")
        return Covered("uncovered", f"{detail}: {_smaller_cache(observed)}")

    def without_requests(self, observed: Observed) -> Covered:
        capabilities = observed.capabilities
        if capabilities.semantics.name != "vllm" and not capabilities.layout.cache_size:
            return Covered("unsupported", "this engine shows neither its cache nor preemptions")
        return Covered("uncovered", f"the cache is too large to fill: {_smaller_cache(observed)}")


def _host(factory: RequestFactory, number: int) -> Submit:
    length = _QUICK_HOST_TOKENS if factory.workload.quick else _HOST_TOKENS
    return factory.varied(number, factory.short(number), length, stream=True)


def _needing_a_block(factory: RequestFactory, count: int, held: int) -> Iterator[Submit]:
    """Each outgrows the blocks of its prompt, but not before the last of them has started."""
    block = factory.kv_block
    distance = min(block // 2, 96)
    length = min(max(held, -(-32 // block) * block) - distance, factory.limit // 2)
    for number in range(count):
        prompt = factory.padded(factory.short(number), length, start=400 + 13 * number)
        yield factory.varied(number, prompt, distance + _GUEST_TOKENS, stream=True)


def _smaller_cache(observed: Observed) -> str:
    block = observed.capabilities.layout.block_size
    if block and observed.limit < 2 * block:
        return f"allow sequences of {2 * block} tokens"
    is_sglang = observed.capabilities.semantics.name.lower() == "sglang"
    return (
        f"keep the engine's statistics on, and give it a cache of {_LARGEST_FILLED_CACHE} tokens "
        f"or fewer, with {'--max-total-tokens' if is_sglang else 'num_gpu_blocks_override'}"
    )


def _joined(scenario_run: ScenarioRun, hosts: int) -> list[Submit]:
    """Guests whose first tokens came after the first host's first chunk, and before its last."""
    events = [event for event in scenario_run.trace if isinstance(event, Chunk | Finished)]
    order = [event.request for event in events]
    own = [n for n, event in enumerate(events) if isinstance(event, Chunk) and event.request == 0]
    during = set(order[own[0] : own[-1]]) - set(order[: own[0]]) if own else set()
    return [submits(scenario_run.scenario)[guest] for guest in during if guest >= hosts]


def _cut_off(scenario_run: ScenarioRun) -> int:
    """Aborted requests that had begun their answer, while a neighbour had not ended its own."""
    trace, begun, count = scenario_run.trace, set[int](), 0
    for place, event in enumerate(trace):
        if isinstance(event, Chunk):
            begun.add(event.request)
        elif isinstance(event, Aborted) and event.request in begun:
            count += any(isinstance(e, Chunk) and e.request in begun for e in trace[place:])
    # A server may run a request to its end although its client has left.
    finished = sum(isinstance(event, Finished) for event in trace)
    ran_on = (counted_in(trace).completed or finished) - finished
    return max(count - max(ran_on, 0), 0)


CHECKS = (LateArrivals(), OneTokenPrompts(), Aborts(), Preemption())
