"""A draft that leaves no token is reached whatever the weights, or the row says that it was not."""

import dataclasses
import re

import numpy as np
import pytest
from in_process import Described, compared, launcher, row
from msgspec.structs import replace
from toy_engine import ALPHABET, ToyEngine

LETTERS = ALPHABET.replace("&", "7")
TAGS = {"<think>": LETTERS.index("<"), "</think>": LETTERS.index(">")}
WEIGHTS = [f"toy-{seed}" for seed in range(5)]


class WithGrammar(ToyEngine):
    """As in vLLM, a grammar waits until the prompt's last tag has closed the reasoning."""

    def tokenize(self, prompts):
        own = {text: (token,) for text, token in TAGS.items()}
        texts = [p if isinstance(p, str) else "" for p in prompts]
        return [
            own.get(text) or tuple(LETTERS.find(c) % len(LETTERS) for c in text) or other
            for text, other in zip(texts, super().tokenize(prompts), strict=True)
        ]

    def decode(self, spans):
        return ["".join(LETTERS[token] for token in span) for span in spans]

    def _complete(self, request, batch):
        tags = [token for token in request.prompt if token in TAGS.values()]
        applies = tags[-1:] == [TAGS["</think>"]] and self.model != "toy-that-keeps-reasoning"
        self.regex = request.regex if applies else None
        if self.journal is not None and request.regex:
            self.journal.append(applies)
        words = tuple(word for word in request.bad_words if word[-1] in ALPHABET)
        return super()._complete(replace(request, regex=None, bad_words=words), batch)

    def _fits(self, output):
        [text], forced = self.decode([output]), self.regex.partition("(")[0]
        endings = ("", *(forced[len(text) :] + "7" * count for count in range(10)))
        return any(re.fullmatch(self.regex, text + ending) for ending in endings)

    def _draft(self, text):
        self.draft = super()._draft(text)
        return self.draft

    def _constrain(self, request, logits, output, seen, offset):
        logits = super()._constrain(request, logits, output, seen, offset)
        if self.regex is None:
            return logits
        drafts = self.draft[offset : offset + 2] if output else []
        if self.fault == "dead-end" and len(drafts) == 2 and self._fits([*output, *drafts]):
            after = ([*output, drafts[0], token] for token in request.allowed_token_ids or ())
            if request.allowed_token_ids and not any(map(self._fits, after)):
                return np.where(np.arange(len(logits)) == drafts[0], 0.0, -np.inf)
        left = np.where([self._fits([*output, t]) for t in range(len(logits))], logits, -np.inf)
        return left if np.isfinite(left).any() else logits


def report(model, check="parameter-pairs", fault=None, engine=WithGrammar, applied=None):
    def side(config):
        toy = engine(model, config)
        toy.journal = applied
        driver = Described(toy, bool(config), {"reasoning"})
        return dataclasses.replace(launcher(engine, config, model), open=lambda: driver)

    return compared(side(None), side({"length": 3, "fault": fault}), [check], quick=True)


@pytest.mark.parametrize("model", WEIGHTS)
def test_it_is_reached_on_any_weights(model):
    correct = row(report(model), "parameter-pairs")
    assert correct.status == "passed"
    assert "; 6 met a draft that leaves no token" in correct.detail
    assert row(report(model, fault="dead-end"), "parameter-pairs").status == "failed"


def test_the_row_says_so_if_the_grammar_never_applied():
    detail = row(report("toy-that-keeps-reasoning"), "parameter-pairs").detail
    assert "none of 6 is known to have met a draft that leaves no token" in detail


def test_the_row_says_so_if_the_drafts_were_too_short():
    class Short(WithGrammar):
        def _draft(self, text):
            return super()._draft(text)[:1]

    assert "none of 6 is known" in row(report("toy", engine=Short), "parameter-pairs").detail


@pytest.mark.parametrize("model", WEIGHTS)
def test_a_tag_in_the_models_own_output_does_not_turn_the_grammar_off(model):
    applied = []
    report(model, "structured-output", applied=applied)
    assert applied
    assert all(applied)
