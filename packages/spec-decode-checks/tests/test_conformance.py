"""Each rule of the conformance suite fails for an adapter that breaks it."""

import pytest
from in_process import launcher, rewriting
from msgspec.structs import replace
from toy_engine import ALPHABET, ToyEngine

from spec_decode_checks import Refusal
from spec_decode_checks._conformance import conformance


class Lettered(ToyEngine):
    """The toy's own tokenizer loses the text. This one remembers it."""

    def __init__(self, model, config, **kwargs):
        super().__init__(model, config, **kwargs)
        self.texts = {}

    def tokenize(self, prompts):
        encoded = super().tokenize(prompts)
        self.texts |= dict(zip(encoded, prompts, strict=True))
        return encoded

    def decode(self, spans):
        spelled = super().decode(spans)
        return [self.texts.get(tuple(s), text) for s, text in zip(spans, spelled, strict=True)]


def asking(change):
    class Asking(Lettered):
        def generate(self, requests):
            return super().generate([change(request) for request in requests])

    return Asking


def answering(change):
    return type("Answering", (rewriting(lambda request, answer: change(answer)), Lettered), {})


def scoring(change):
    class Scoring(Lettered):
        def score(self, pairs, top):
            return change(super().score, pairs, top)

    return Scoring


def without(**defaults):
    return asking(lambda request: replace(request, **defaults))


def as_logits(scores):
    return replace(scores, values=scores.values + 3, chosen=scores.chosen + 3)


class Reversed(Lettered):
    def generate(self, requests):
        return super().generate(requests)[::-1]


class TooSmall(Lettered):
    def info(self):
        return replace(super().info(), vocabulary_size=len(ALPHABET) // 2)


class Crashing(Lettered):
    def generate(self, requests):
        if any(request.stop for request in requests):
            raise KeyError("no stop")
        return super().generate(requests)


BREACHES = {
    "info": [TooSmall],
    "tokenizer": [ToyEngine],
    "max-tokens": [asking(lambda request: replace(request, max_tokens=request.max_tokens + 1))],
    "order": [Reversed],
    "text": [answering(lambda answer: replace(answer, text=answer.text.upper()))],
    "stop-strings": [without(stop=())],
    "stop-tokens": [without(stop_token_ids=())],
    "parameters": [
        without(logit_bias=None),
        without(allowed_token_ids=None),
        without(frequency_penalty=0.0),
        without(repetition_penalty=1.0),
        without(min_tokens=0),
    ],
    "sampling": [without(temperature=0.0), without(seed=1)],
    "logprobs": [answering(lambda a: replace(a, logprobs=a.logprobs and as_logits(a.logprobs)))],
    "score": [
        scoring(lambda score, pairs, top: score([(p[:-1], t) for p, t in pairs], top)),
        scoring(lambda score, pairs, top: score([(p, t[:-1]) for p, t in pairs], top)),
        scoring(lambda score, pairs, top: list(map(as_logits, score(pairs, top)))),
    ],
    "drafts": [
        answering(lambda answer: replace(answer, drafts=())),
        answering(lambda answer: replace(answer, drafts=((3, 3),) * 50, blocks=None)),
    ],
}


def statuses(cls):
    return {row.name: row.status for row in conformance(launcher(cls, {"length": 3}))}


def test_a_right_adapter_passes_every_rule_that_an_engine_can():
    assert statuses(Lettered) == dict.fromkeys(BREACHES, "passed") | {"streams": "unsupported"}


@pytest.mark.parametrize(
    ("rule", "cls"), [(rule, cls) for rule, classes in BREACHES.items() for cls in classes]
)
def test_a_breach_fails_its_rule(rule, cls):
    assert statuses(cls)[rule] == "failed"


def test_a_penalty_that_changes_no_short_answer_is_no_breach():
    confident = asking(lambda r: r if r.max_tokens > 16 else replace(r, frequency_penalty=0.0))
    assert statuses(confident)["parameters"] == "passed"


def test_a_refusal_is_no_breach():
    found = statuses(scoring(lambda score, pairs, top: [Refusal("no")] * len(pairs)))
    assert (found["score"], "failed" in found.values()) == ("unsupported", False)


@pytest.fixture
def registered(tmp_path, monkeypatch):
    def register(distribution, target):
        folder = tmp_path / "site" / f"{distribution}-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[spec_decode_checks.engines]\nmine = {target}\n")
        monkeypatch.syspath_prepend(folder.parent)

    return register


def test_an_engine_is_found_through_its_entry_point(cli, registered):
    registered("one", "test_conformance:Lettered")
    mine = ("toy", "--engine", "mine", "--speculative-config", '{"length": 3}')
    assert cli("conformance", *mine)[0] == 0
    assert cli("run", *mine, "--quick", "--only", "greedy")[0] == 0
    assert "vllm, mine" in cli("conformance", "toy", "--engine", "other")[2]

    registered("two", "toy_engine:ToyEngine")
    status, _, error = cli("conformance", *mine)
    assert (status, "test_conformance:Lettered or toy_engine:ToyEngine" in error) == (2, True)


def test_a_crash_fails_the_command(cli):
    status, output, _ = cli("conformance", "toy", "--engine", "test_conformance:Crashing")
    assert (status, output.splitlines()[-1].split()[:2]) == (1, ["survival", "failed"])
