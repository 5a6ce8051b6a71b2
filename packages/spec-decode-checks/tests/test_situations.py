"""A row passes only if its situation is known to have occurred."""

import dataclasses

import pytest
from in_process import Described, compared, launcher, row
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks import Completion, Request
from spec_decode_checks._model.requests import Message
from spec_decode_checks._model.scenario import Abort, Aborted, Chunk, Counted, Finished, submits
from spec_decode_checks._model.side import Layout
from spec_decode_checks._oracles import messages


def staged(only, **story):
    return row(staged_report(only, **story), only)


def staged_report(only, overlaps=True, last_to_come=lambda request: False, **counted):
    """The toy, behind a driver that tells a story of how its answers came about."""

    class Staged(Described):
        def __init__(self, *given):
            super().__init__(*given, {"steps", "squeeze"}, layout=Layout(block_size=16))

        def run(self, scenario):
            aborted = {step.request for step in scenario if isinstance(step, Abort)}
            events = []
            for end in super().run(scenario):
                number, size = end.request, len(end.completion.tokens)
                events += [(n if overlaps else 0, number, Chunk(number, 1)) for n in range(size)]
                end = Aborted(number) if number in aborted else end
                events.append((size if overlaps else 0, number, end))
            # Each starts a step after the one before, and a victim leaves early.
            events = [e for e in events if e[1] not in aborted or e[0] < 2 or e[2] == Aborted(e[1])]
            events.sort(key=lambda e: (min(e[0], 2) if e[1] in aborted else e[0]) + e[1])
            events.sort(key=lambda e: last_to_come(submits(scenario)[e[1]].request))
            trace = [event for *_, event in events]
            finished = sum(isinstance(event, Finished) for event in trace)
            ran_on = len(aborted) * counted.get("completed", 0)
            return (*trace, Counted(**counted | {"completed": finished + ran_on}))

    def side(config):
        driver = Staged(ToyEngine("toy", config), bool(config))
        return dataclasses.replace(launcher(ToyEngine, config), open=lambda: driver)

    return compared(side(None), side({"length": 3}), [only], quick=True)


def test_prompts_that_may_all_have_been_cached_are_given_no_length():
    reason = staged_report("greedy", cached_tokens=10**6).reason
    assert "outputs of up to 32 tokens, whose prompts may all have come from the cache" in reason


@pytest.mark.parametrize(
    ("name", "occurring", "lacking", "remedy"),
    [
        ("late-arrivals", {}, {"overlaps": False}, "raise --concurrency"),
        ("one-token-prompts", {}, {"overlaps": False}, "raise --concurrency"),
        (
            "one-token-prompts",
            {},
            {"last_to_come": lambda r: len(r.prompt) == 1},
            "no prompt of one",
        ),
        ("aborts", {}, {"overlaps": False}, "raise --concurrency"),
        ("aborts", {}, {"completed": 1}, "no request was cut off"),
        ("preemption", {"preemptions": 1}, {"preemptions": 0}, "num_gpu_blocks_override"),
        ("preemption", {"preemptions": 1}, {}, "statistics"),
        ("prefix-cache", {"cached_tokens": 500}, {"cached_tokens": 0}, "enable prefix caching"),
        ("prefix-cache", {"cached_tokens": 500}, {"cached_tokens": 16}, "none from an earlier"),
        ("prefix-cache", {"cached_tokens": 500}, {}, "not counted"),
    ],
)
def test_a_row_goes_by_the_engines_own_account(name, occurring, lacking, remedy):
    assert staged(name, **occurring).status == "passed"
    uncovered = staged(name, **lacking)
    assert (uncovered.status, remedy in uncovered.detail) == ("uncovered", True)


@pytest.mark.parametrize("hits", [None, 0, 8, 16])
def test_a_row_says_whether_a_cached_prompt_had_one_token_left(hits):
    detail = staged("one-token-prompts", cached_tokens=hits).detail
    assert ("cached but for one token" in detail) == (hits == 16)
    assert ("takes prefix caching" in detail) == (hits != 16)


def test_a_situation_without_an_accepted_draft_is_uncovered(toy_report):
    found = row(toy_report("never-drafts", ["long-outputs"]), "long-outputs")
    assert (found.status, "no draft was accepted" in found.detail) == ("uncovered", True)


CALL = Message("It is: a", "", (("save", '{"text": "a"}'),))


@pytest.mark.parametrize(
    ("changes", "alike"),
    [
        ({"reasoning": "<think>It is: a\n", "calls": (("save", '{"text":"a"}'),)}, True),
        ({"reasoning": "It is:"}, False),
        ({"reasoning": "It is: a</think>"}, False),
        ({"content": "</tool_call>"}, False),
        ({"calls": (("save", '{"text": "a"'),)}, False),
        ({"calls": ()}, False),
    ],
)
def test_two_messages(changes, alike):
    assert messages.are_alike(replace(CALL, **changes), CALL) == alike


@pytest.mark.parametrize(
    ("said", "message", "kinds"),
    [
        ("<think>ab</think>cd", Message("ab", "cd", ()), []),
        ("<think>ab</think>cd", Message("a", "cd", ()), ["wrong message"]),
        ('{"x": 1}', Message("", "x1", (("f", '{"x": '),)), ["broken tool call"]),
        ('{"x": }', Message("", "x", (("f", '{"x": }'),)), []),
    ],
)
def test_a_message_against_its_own_tokens(said, message, kinds):
    answer, request = (
        Completion(tokens=(1,), finish_reason="stop"),
        Request(prompt=(1,), max_tokens=9),
    )
    assert [p.kind for p in messages.breaches(request, answer, message, [said])] == kinds
