"""What reaches the model beside its tokens, and so may not reach the drafter or the cache key."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from .._model.images import question_about
from .._model.requests import Completion, Request
from .._model.scenario import Submit
from .._model.scores import first, gaps
from .._oracles.gaps import own_scores
from ._boundary import BOUNDARY_TOP, OTHER_PATHS
from ._check import Covered, Observed, Plan, Situation
from ._factory import RequestFactory

_LENGTH = 24
_PATHS = ({}, {}, *OTHER_PATHS)


class Lora(Situation):
    name = "lora"
    needs = frozenset({"lora"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """Side by side with the base model, on the same prompts, and then alone."""
        if not (adapters := factory.adapters):
            return
        prompts = [factory.short(n) for n in range(factory.workload.repeats)]
        # One fills a KV block, which the two must not share.
        prompts[1] = factory.padded(prompts[1], min(factory.kv_block + 8, factory.limit // 2 + 16))
        yield from self.ask(
            Submit(factory.request(prompt, _LENGTH, logprobs=BOUNDARY_TOP, lora=lora))
            for prompt, lora in itertools.product(prompts, (None, *adapters))
        )
        # An adapter leads away from the text that is drafted, and one repeated token does not.
        repeating = {"logprobs": BOUNDARY_TOP, "allowed_token_ids": prompts[0][-1:]}
        yield from self.ask(
            Submit(factory.request(prompts[0], _LENGTH, lora=lora, **repeating))
            for lora in (None, *adapters)
        )
        yield from self.ask(
            Submit(factory.request(prompt, _LENGTH, lora=adapter, **fields))
            for prompt, adapter, fields in zip(
                prompts, itertools.cycle(adapters), itertools.cycle(OTHER_PATHS)
            )
        )

    def rescores(self, request: Request) -> bool:
        return False

    def occurred(self, observed: Observed) -> Covered:
        adapted = sum(j.response.request.lora is not None for j in observed.judged)
        if _has_an_effect(observed, lambda r: (r.prompt, r.allowed_token_ids), lambda r: r.lora):
            return Covered("passed", f"{adapted} requests with an adapter, beside others without")
        return Covered("uncovered", "the adapter changed no answer: give one that was trained")

    def without_requests(self, observed: Observed) -> Covered:
        return Covered("uncovered", "give an adapter with --lora")


class Images(Situation):
    name = "images"
    needs = frozenset({"images"})

    def plan(self, factory: RequestFactory) -> Plan[None]:
        """New pictures push the first out of the encoder's cache before it comes again."""
        pictures = [(n,) for n in range(2 * factory.workload.repeats)]
        yield from self.ask(_questions(factory, pictures))
        yield from self.ask(_questions(factory, [(0,), (0,), (1, 0), pictures[-1]]))

    def occurred(self, observed: Observed) -> Covered:
        asked = sum(j.response.request.chat is not None for j in observed.judged)
        if _has_an_effect(observed, lambda r: r.chat and len(r.prompt), lambda r: repr(r.chat)):
            return Covered("passed", f"{asked} requests with images, beside others without")
        remedy = "allow a length that holds an image and its answer"
        return Covered("uncovered", f"no two images gave different answers: {remedy}")


def _questions(factory: RequestFactory, pictures: Sequence[tuple[int, ...]]) -> Iterator[Submit]:
    for number, some in enumerate(pictures):
        prompt = factory.encode(chat := question_about(*some))
        if number % 3 == 0:
            yield factory.varied(number, factory.short(number), _LENGTH)
        if prompt and len(prompt) + _LENGTH < factory.limit:
            fields = {"logprobs": BOUNDARY_TOP, "chat": chat} | _PATHS[number % len(_PATHS)]
            yield Submit(factory.request(prompt, _LENGTH, **fields))


def _has_an_effect(
    observed: Observed, alike: Callable[[Request], Hashable], varied: Callable[[Request], Hashable]
) -> bool:
    """Whether two greedy requests that differ in nothing else got other answers, beyond noise."""
    groups: defaultdict[Hashable, dict[Hashable, Completion]] = defaultdict(dict)
    for result in observed.judged:
        request, rerun = result.response.request, result.reference.rerun
        if rerun is not None and alike(request) and not request.temperature:
            groups[alike(request)][varied(request)] = rerun.finished.completion
    for group in groups.values():
        for one, other in itertools.pairwise(group.values()):
            these, those = own_scores(one), own_scores(other)
            if these is None or those is None:
                if one.tokens != other.tokens:
                    return True
            elif gaps(first(these, 1), first(those, 1))[0] > observed.run.noise.tolerance:
                return True
    return False


CHECKS = (Lora(), Images())
