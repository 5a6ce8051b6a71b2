"""Whatever is wrong with an answer, in whichever check, is a finding and never a traceback."""

import itertools

import numpy as np
import pytest
from in_process import NEEDS_A_FEATURE, compared, kinds, launcher, rewriting, row, speculating
from msgspec.structs import replace
from toy_engine import ToyEngine

from spec_decode_checks import Completion, Request, check
from spec_decode_checks._model.scenario import Submit
from spec_decode_checks._oracles.text import is_decoded, spans_to_decode


def scores(answer, **arrays):
    changed = {name: change(getattr(answer.logprobs, name)) for name, change in arrays.items()}
    return replace(answer, logprobs=replace(answer.logprobs, **changed))


def top(answer, count):
    return scores(answer, ids=lambda a: a[:, :count], values=lambda a: a[:, :count])


def at_end(value):
    return lambda array: np.concatenate([array[:-1], np.full_like(array[-1:], value)])


CHANGES = {
    "garbage text": (lambda a: replace(a, text="GARBAGE"), "wrong text"),
    "no text": (lambda a: replace(a, text=""), "wrong text"),
    "text cut short": (lambda a: replace(a, text=a.text[:-1]), "wrong text"),
    "text repeated": (lambda a: replace(a, text=a.text + a.text[-1]), "wrong text"),
    "aborted": (lambda a: replace(a, finish_reason="abort"), "wrong finish reason"),
    "stopped by nothing": (lambda a: replace(a, finish_reason="stop"), "wrong finish reason"),
    "no tokens": (lambda a: replace(a, tokens=(), text="", logprobs=None), "wrong ending"),
    "no logprobs": (lambda a: replace(a, logprobs=None), "missing logprobs"),
    "fewer logprobs": (lambda a: top(a, 2), "missing logprobs"),
    "empty logprobs": (lambda a: top(a, 0), "missing logprobs"),
    "NaN for the token": (lambda a: scores(a, chosen=at_end(np.nan)), "malformed logprobs"),
    "NaN in the list": (lambda a: scores(a, values=at_end(np.nan)), "malformed logprobs"),
    "infinite logprob": (lambda a: scores(a, values=at_end(np.inf)), "malformed logprobs"),
    "one token listed": (lambda a: scores(a, ids=at_end(3)), "malformed logprobs"),
    "null": (lambda a: None, "malformed answer"),
    "a dict": (lambda a: {"tokens": a.tokens}, "malformed answer"),
    "null tokens": (lambda a: replace(a, tokens=None), "malformed answer"),
    "a null token": (lambda a: replace(a, tokens=(*a.tokens[:-1], None)), "malformed answer"),
    "a placeholder": (lambda a: replace(a, tokens=(*a.tokens[:-1], -1)), "malformed answer"),
    "null text": (lambda a: replace(a, text=None), "malformed answer"),
    "null reason": (lambda a: replace(a, finish_reason=None), "malformed answer"),
    "null drafts": (lambda a: replace(a, drafts=None), "malformed answer"),
    "logprobs as a list": (lambda a: replace(a, logprobs=[{}]), "malformed answer"),
    "uneven arrays": (lambda a: scores(a, chosen=lambda c: c[1:]), "malformed answer"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("check_name", ["greedy", "sampling"])
def test_a_wrong_answer(name, check_name, tmp_path):
    change, kind = CHANGES[name]

    def wrong(request, answer):
        aimed = bool(request.temperature) == (check_name == "sampling")
        return change(answer) if aimed and request.logprobs and len(answer.tokens) > 1 else answer

    report = speculating(rewriting(wrong), only=[check_name])
    assert (check_name, kind) in {(finding.check, finding.kind) for finding in report.findings}
    report.write_json(tmp_path / "report.json")
    report.write_html(tmp_path / "report.html")


@pytest.mark.parametrize("name", ["no logprobs", "garbage text", "aborted", "null"])
def test_every_check_judges_its_answers(name):
    change, _ = CHANGES[name]
    turns = itertools.cycle([True, False])
    aimed = rewriting(lambda r, a: change(a) if r.max_tokens != 1 and next(turns) else a)
    statuses = {row.name: row.status for row in speculating(aimed).checks[1:-1]}
    # The toy's structured-output check fails by the plain neighbours.
    unharmed = {
        name for name, status in statuses.items() if status not in ("failed", "inconclusive")
    }
    if name == "no logprobs":
        # The tokens still get their own verdicts, and no check overlooks the lack.
        assert [check for check, status in statuses.items() if status == "failed"] == ["logprobs"]
        for name in ("greedy", "stop-strings", "sampling", "long-outputs"):
            assert kinds(speculating(aimed, only=[name])) == {"missing logprobs"}
    else:
        assert unharmed == NEEDS_A_FEATURE


@pytest.mark.parametrize("change", [lambda a: a[:-1], lambda a: a + a[:1], lambda a: None])
def test_a_batch_with_the_wrong_number_of_answers(change):
    class Miscounting(ToyEngine):
        def generate(self, requests):
            answers = super().generate(requests)
            return change(answers) if len(answers) > 5 else answers

    assert kinds(speculating(Miscounting, only=["eos"])) == {"malformed answer"}


class BeyondTheVocabulary(ToyEngine):
    def _complete(self, request, batch):
        answer = super()._complete(request, batch)
        is_wrong = self.length and request.temperature and request.seed is not None
        return replace(answer, tokens=(*answer.tokens[:-1], 200)) if is_wrong else answer


def test_a_token_that_would_crash_the_reference_is_the_candidates_fault():
    engine = "test_every_answer:BeyondTheVocabulary"
    report = check("toy", {"length": 3}, engine=engine, only=["sampling"], quick=True)
    assert "the model has no token 200" in {finding.message for finding in report.findings}


def test_lists_and_numpy_integers_are_answers_too():
    def loose(request, answer):
        drafts = [list(map(np.int64, step)) for step in answer.drafts]
        return replace(answer, tokens=list(np.array(answer.tokens)), drafts=drafts)

    speculating(rewriting(loose), rewriting(loose), ["greedy", "stop-tokens"]).assert_lossless()


@pytest.mark.parametrize("name", ["no text", "aborted"])
def test_a_convention_of_both_sides_is_no_fault_and_is_named_as_not_tested(name):
    change, kind = CHANGES[name]
    engine = rewriting(lambda request, answer: change(answer))
    report = speculating(engine, engine, ["greedy", "max-tokens", "sampling"])
    report.assert_lossless()
    assert f"{kind} (the reference has it too)" in report.reason


def test_a_convention_for_sampled_requests_does_not_excuse_greedy_ones():
    reference = rewriting(lambda r, answer: replace(answer, text="") if r.temperature else answer)
    candidate = rewriting(lambda request, answer: replace(answer, text=""))
    assert kinds(speculating(candidate, reference, ["greedy"])) == {"wrong text"}


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({"temperature": 0.5}, 0.02),
        ({"temperature": 0.6}, 0.02),
        ({"temperature": 1.0}, 0.1),
        ({"temperature": 1.2}, 0.9),
        ({"temperature": 0.7, "top_p": 0.95}, 0.05),
    ],
)
def test_garbage_from_beyond_the_listed_logprobs(settings, share):
    class Garbage(ToyEngine):
        def info(self):
            return replace(super().info(), vocabulary_size=len(self.table[0]))

        def _choose(self, request, logits, proposed, draw):
            plain = Request(prompt=request.prompt, max_tokens=request.max_tokens, **settings)
            fields = ("temperature", "top_k", "top_p")
            aimed = all(getattr(request, name) == getattr(plain, name) for name in fields)
            if aimed and self.random.random() < share:
                return int(logits.argmin())
            return super()._choose(request, logits, proposed, draw)

    report = compared(launcher(ToyEngine), launcher(Garbage, {"length": 3}), ["sampling"])
    assert row(report, "sampling").status == "failed"


def test_a_finding_keeps_the_batch_that_it_needs():
    class Neighbourly(ToyEngine):
        def generate(self, requests):
            answers = super().generate(requests)
            if any(request.stop_token_ids for request in requests[1:]):
                answers[0] = replace(answers[0], text="")
            return answers

    [finding] = speculating(Neighbourly, only=["stop-tokens"]).findings
    [victim] = finding.requests
    batch = [step.request for step in finding.scenario if isinstance(step, Submit)]
    engine = Neighbourly("toy", {"length": 3})
    assert (batch[0], engine.generate(batch)[0].text) == (victim, "")
    assert engine.generate([victim])[0].text


BYTES = [b"a", b" b", b"<|end|>", b"\xc3", b"\xa9", b" \xc3", b"cd"]


def decode(tokens):
    return b"".join(BYTES[token] for token in tokens).decode(errors="replace")


@pytest.mark.parametrize(
    ("prompt", "tokens", "fields", "right", "wrong"),
    [
        (0, (0, 2, 1), {}, ["a<|end|> b", "a b", " a b"], ["ab", "a", "a b b", "a<|e b"]),
        (0, (0, 1, 6), {"stop_token_ids": (6,)}, ["a bcd", "a b"], ["a", "a bc"]),
        (0, (0, 1, 6), {"stop": ("bc",)}, ["a ", "a bc", "a bcd"], ["a", ""]),
        (0, (1, 0, 2, 6), {"stop": ("ac",)}, [" b", " bac", " ba<|end|>c"], [" ", ""]),
        (0, (1, 6, 2, 2, 0), {"stop": ("da",)}, [" bc", " bcda"], [" b", " bca"]),
        (0, (3, 4, 0), {}, ["éa"], ["a", "èa", "\ufffd\ufffda"]),
        (0, (3, 2, 4, 0), {}, ["éa", "\ufffd\ufffda"], ["é"]),
        (0, (0, 3, 4, 5), {}, ["aé", "aé \ufffd"], ["", "bé"]),
        (5, (4, 0), {}, [" éa", "\ufffda"], [" é", "éb"]),
    ],
)
def test_what_engines_may_make_of_the_edges_of_a_text(prompt, tokens, fields, right, wrong):
    request = Request(prompt=(prompt,), max_tokens=9, **fields)
    pieces = {token: decode([token]) for token in range(len(BYTES))}

    def fits(text):
        answer = Completion(tokens=tokens, text=text, finish_reason="stop" if fields else "length")
        readings = [decode(span) for span in spans_to_decode(answer, pieces)]
        return is_decoded(request, answer, readings, pieces)

    assert [text for text in (*right, *wrong) if fits(text)] == right


@pytest.mark.parametrize(
    ("prompt", "may_repeat"),
    [((6, 3), True), ((6, 3, 2), True), ((6, 3, 99), True), ((6, 3, 0, 99), False)],
)
def test_only_a_prompt_that_ends_inside_a_character_may_open_the_text(prompt, may_repeat):
    pieces = {token: decode([token]) for token in range(len(BYTES))} | {99: ""}
    answer = Completion(tokens=(1,), text="cd\ufffd b", finish_reason="length")
    assert is_decoded(Request(prompt=prompt, max_tokens=1), answer, [" b"], pieces) == may_repeat


def test_both_sides_may_end_their_context_a_token_early():
    class Early(ToyEngine):
        def _ending(self, request, text, start, inside_block):
            ending = super()._ending(request, text, start, inside_block)
            return ending or ("length" if request.max_tokens is None and len(text) >= 159 else None)

    speculating(Early, Early, ["max-model-len"], noise=0.04, grid=0.125).assert_lossless()
    assert kinds(speculating(Early, only=["max-model-len"])) == {"wrong ending"}


def test_a_convention_of_stopped_requests_holds_also_after_a_flip():
    def renamed(request, answer):
        return replace(answer, finish_reason="eos") if answer.finish_reason == "stop" else answer

    checks = ["stop-tokens", "stop-strings", "eos", "min-tokens"]
    engine = rewriting(renamed)
    report = speculating(engine, engine, checks, noise=0.1)
    report.assert_lossless()
    assert "flipped by noise" in str(report)
