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
from ._material import Material

_LENGTH = 24
_PATHS = ({}, {}, *OTHER_PATHS)


class Lora(Situation):
    name = "lora"
    needs = frozenset({"lora"})

    def plan(self, material: Material) -> Plan[None]:
        """Side by side with the base model, on the same prompts, and then alone."""
        if (adapter := material.effort.lora) is None:
            return
        prompts = [material.short(n) for n in range(material.effort.repeats)]
        # One fills a KV block, which the two must not share.
        prompts[1] = material.padded(
            prompts[1], min(material.kv_block + 8, material.limit // 2 + 16)
        )
        yield from self.ask(
            Submit(material.request(prompt, _LENGTH, logprobs=BOUNDARY_TOP, lora=lora))
            for prompt, lora in itertools.product(prompts, (None, adapter))
        )
        yield from self.ask(
            Submit(material.request(prompt, _LENGTH, lora=adapter, **fields))
            for prompt, fields in zip(prompts, itertools.cycle(OTHER_PATHS))
        )

    def rescores(self, request: Request) -> bool:
        return False

    def occurred(self, observed: Observed) -> Covered:
        adapted = sum(j.exchange.request.lora is not None for j in observed.judged)
        if _has_an_effect(observed, lambda r: r.prompt, lambda r: r.lora):
            return Covered("passed", f"{adapted} requests with the adapter, beside others without")
        return Covered("uncovered", "the adapter changed no answer: give one that was trained")

    def without_requests(self, observed: Observed) -> Covered:
        return Covered("uncovered", "give an adapter with --lora")


class Images(Situation):
    name = "images"
    needs = frozenset({"images"})

    def plan(self, material: Material) -> Plan[None]:
        """New pictures push the first out of the encoder's cache before it comes again."""
        pictures = [(n,) for n in range(2 * material.effort.repeats)]
        yield from self.ask(_questions(material, pictures))
        yield from self.ask(_questions(material, [(0,), (0,), (1, 0), pictures[-1]]))

    def occurred(self, observed: Observed) -> Covered:
        asked = sum(j.exchange.request.chat is not None for j in observed.judged)
        if _has_an_effect(observed, lambda r: r.chat and len(r.prompt), lambda r: repr(r.chat)):
            return Covered("passed", f"{asked} requests with images, beside others without")
        remedy = "allow a length that holds an image and its answer"
        return Covered("uncovered", f"no two images gave different answers: {remedy}")


def _questions(material: Material, pictures: Sequence[tuple[int, ...]]) -> Iterator[Submit]:
    for number, some in enumerate(pictures):
        prompt = material.encode(chat := question_about(*some))
        if number % 3 == 0:
            yield material.varied(number, material.short(number), _LENGTH)
        if prompt and len(prompt) + _LENGTH < material.limit:
            fields = {"logprobs": BOUNDARY_TOP, "chat": chat} | _PATHS[number % len(_PATHS)]
            yield Submit(material.request(prompt, _LENGTH, **fields))


def _has_an_effect(
    observed: Observed, alike: Callable[[Request], Hashable], varied: Callable[[Request], Hashable]
) -> bool:
    """Whether two greedy requests that differ in nothing else got other answers, beyond noise."""
    groups: defaultdict[Hashable, dict[Hashable, Completion]] = defaultdict(dict)
    for judgement in observed.judged:
        request, rerun = judgement.exchange.request, judgement.reference.rerun
        if rerun is not None and alike(request) and not request.temperature:
            groups[alike(request)][varied(request)] = rerun.finished.completion
    for group in groups.values():
        for one, other in itertools.pairwise(group.values()):
            ours, theirs = own_scores(one), own_scores(other)
            if ours is None or theirs is None:
                if one.tokens != other.tokens:
                    return True
            elif gaps(first(ours, 1), first(theirs, 1))[0] > observed.run.noise.tolerance:
                return True
    return False


CHECKS = (Lora(), Images())
