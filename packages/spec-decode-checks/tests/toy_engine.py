"""A small but complete engine: a Markov language model with n-gram speculation.

It is written against the public interface alone and shares no code with the checks. Its
speculative config may name a `fault`.
"""

import functools
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from spec_decode_checks import Completion, Engine, EngineInfo, Refusal, Scores, UsageError

ALPHABET = "$abcdefghijklmnopqrstuvwxyz <>&[]"
EOS = 0
STATES = 101


class ToyEngine(Engine):
    def __init__(
        self, model, speculative_config, noise=0.0, grid=0.0, vocabulary=0, journal=None, rng=0
    ):
        if not model.startswith("toy"):
            raise UsageError(f"no model {model!r}")
        config = speculative_config or {}
        self.length, self.fault = config.get("length", 0), config.get("fault")
        self.model, self.noise, self.grid, self.journal = model, noise, grid, journal
        self.random = random.Random(rng)
        self.table = np.random.default_rng(list(model.encode())).normal(
            0, 2.5, (STATES, len(ALPHABET))
        )
        self.rare = np.linspace(-14, -20, max(vocabulary - len(ALPHABET), 0))
        self.view = functools.lru_cache(20_000)(self._view)
        if journal:
            helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
            self._note(f"boot {os.getpid()} {helper.pid}")
        if self.fault == "cannot-start" or model == "toy-that-cannot-start":
            raise RuntimeError("out of toys")

    def info(self):
        return EngineInfo(
            name="toy",
            model=self.model,
            max_model_len=160,
            draft_length=self.length or None,
            lookup_range=(1, 2) if self.length else None,
        )

    def tokenize(self, prompts):
        return [
            tuple(1 + ord(c) % (len(ALPHABET) - 1) for c in prompt)
            if isinstance(prompt, str)
            else Refusal("no chat template")
            for prompt in prompts
        ]

    def decode(self, spans):
        return ["".join(ALPHABET[t] if t < len(ALPHABET) else "?" for t in span) for span in spans]

    def score(self, pairs, top):
        results = []
        for prompt, tokens in pairs:
            whole = prompt + tokens
            views = [self.view(_state(whole[i - 2 : i]), 0) for i in range(len(prompt), len(whole))]
            results.append(_scores(tokens, views, top))
        return results

    def generate(self, requests):
        if any(request.bad_words for request in requests):
            self._misbehave()
        return [self._complete(request, len(requests)) for request in requests]

    def _misbehave(self):
        if self.fault == "raise" or self.model == "toy-without-bad-words":
            raise IndexError("bad word 7 of 3")
        if self.fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "exit":
            print("leaving now", file=sys.stderr)
            os._exit(0)
        if self.fault == "hang":
            self._note("hanging")
            time.sleep(600)

    def _note(self, line):
        if self.journal:
            with Path(self.journal).open("a") as journal:
                journal.write(line + "\n")

    def _view(self, state, shape, scale=1.0):
        """Logits, logprobs and the best 20. As on a GPU, they depend on the batch's shape."""
        size = self.noise * (20 if self.model == "toy-with-spikes" and state % 8 == 0 else 1)
        jitter = np.random.default_rng([state, shape]).normal(0, size, len(ALPHABET))
        logits = self.table[state] * scale + jitter
        if self.grid:
            logits = np.round(logits / self.grid) * self.grid
        everything = np.concatenate([logits, self.rare])
        logprobs = everything - np.logaddexp.reduce(everything)
        best = np.argsort(-logprobs[: len(logits)], kind="stable")[:20].tolist()
        return logits, logprobs[: len(logits)].copy(), {t: logprobs[t] for t in best}

    def _complete(self, request, batch):
        if request.regex or request.logprobs_mode != "raw_logprobs":
            return Refusal("the toy has no grammar and one logprobs mode")
        if request.logprobs and self.fault == "no-logprobs":
            return Refusal("no logprobs with speculation")
        draw = self.random if request.seed is None else random.Random(request.seed)
        text, views, blocks, drafts = list(request.prompt), [], [], []
        start, reason = len(text), None
        while reason is None:
            draft = self._draft(text) if blocks else []
            before = len(text)
            scale = {"one-percent": 1.01, "ten-percent": 1.1}.get(self.fault, 1.0) if draft else 1.0
            for offset, proposed in enumerate([*draft, None]):
                view = self.view(_state(text), 1 + len(draft) + 5 * (batch > 1), scale)
                seen = text[: before if self.fault == "penalties-miss-the-block" else None]
                logits = self._constrain(request, view[0], text[start:], seen, offset)
                token = self._choose(request, logits, proposed, draw)
                text.append(token)
                views.append(view)
                reason = self._ending(request, text, start, token == proposed)
                if reason or token != proposed:
                    break
            blocks.append(len(text) - before)
            if draft:
                drafts.append((len(draft), blocks[-1] - 1))
        tokens = tuple(text[start:])
        logprobs = (
            _scores(tokens, views, request.logprobs, self.fault) if request.logprobs else None
        )
        return Completion(
            tokens=tokens,
            text=self.decode([tokens])[0].upper()
            if self.fault == "text"
            else self.decode([tokens])[0],
            finish_reason=reason,
            logprobs=logprobs,
            drafts=tuple(drafts),
            blocks=None if self.fault == "no-blocks" else tuple(blocks),
        )

    def _draft(self, text):
        if self.fault == "never-drafts" or not self.length:
            return []
        raw = bytes(text)
        for size in (2, 1):
            if (at := raw.find(raw[-size:], 0, len(raw) - 1)) >= 0:
                return text[at + size : at + size + self.length]
        return []

    def _constrain(self, request, logits, output, seen, offset):
        logits = logits.copy()
        for token, bias in (request.logit_bias or {}).items():
            logits[token] += bias
        if request.repetition_penalty != 1 and not (self.fault == "repetition" and offset):
            known, factor = list(set(seen)), request.repetition_penalty
            logits[known] *= np.where(logits[known] > 0, 1 / factor, factor)
        if request.presence_penalty or request.frequency_penalty:
            counts = np.bincount(seen[len(request.prompt) :], minlength=len(logits))
            logits -= request.presence_penalty * (counts > 0) + request.frequency_penalty * counts
        at_bonus = offset == self.length > 0
        if request.allowed_token_ids and not (self.fault == "allowed-at-bonus" and at_bonus):
            logits[[t for t in range(len(logits)) if t not in request.allowed_token_ids]] = -np.inf
        for word in request.bad_words:
            if self.decode([output])[0].endswith(word[:-1]):
                logits[ALPHABET.index(word[-1])] = -np.inf
        late = self.fault == "min-tokens-at-bonus" and at_bonus
        if len(output) - late < request.min_tokens:
            logits[[EOS, *request.stop_token_ids]] = -np.inf
        return logits

    def _choose(self, request, logits, proposed, draw):
        best = int(logits.argmax())
        if request.temperature == 0:
            near = proposed is not None and logits[proposed] > logits[best] - 1
            return proposed if near and self.fault == "near-miss" else best
        top_k = 0 if self.fault == "top-k" and proposed is not None else request.top_k
        p = list(_tempered(logits.tobytes(), request.temperature, top_k, request.top_p))
        if proposed is not None:
            rewinds = self.fault == "draws-repeat" and request.seed is not None
            uniform = (random.Random(request.seed) if rewinds else draw).random()
            if uniform < p[proposed] * (1.15 if self.fault == "lenient" else 1):
                return proposed
            if self.fault != "resample":
                p[proposed] = 0
        return draw.choices(range(len(p)), p)[0]

    def _ending(self, request, text, start, inside_block):
        count, token = len(text) - start, text[-1]
        if not (self.fault == "stop-inside-block" and inside_block):
            if token in request.stop_token_ids or (token == EOS and not request.ignore_eos):
                return "stop"
            if any(stop in self.decode([text[start:]])[0] for stop in request.stop):
                return "stop"
        if self.fault == "overshoot" and inside_block:
            return None
        return "length" if count >= (request.max_tokens or math.inf) or len(text) >= 160 else None


def _state(text):
    return (text[-1] + 3 * (text[-2] % 3) * 11) % STATES if len(text) > 1 else text[-1]


@functools.lru_cache(50_000)
def _tempered(logits, temperature, top_k, top_p):
    logits = np.frombuffer(logits) / temperature
    if top_k:
        logits = np.where(logits >= np.sort(logits)[-top_k], logits, -np.inf)
    p = np.exp(logits - np.logaddexp.reduce(logits))
    order = np.argsort(-p, kind="stable")
    p[order[np.cumsum(p[order]) - p[order] >= top_p]] = 0
    return tuple(p / p.sum())


def _scores(tokens, views, top, fault=None):
    rows = [
        {**best, token: values[token]}
        for token, (_, values, best) in zip(tokens, views, strict=True)
    ]
    ranks = [
        1 + (fault == "rank") + int((values > values[token]).sum())
        for token, (_, values, _) in zip(tokens, views, strict=True)
    ]
    if fault == "extra-logprobs":
        rows, ranks = [*rows, rows[-1]], [*ranks, 1]
    return Scores.from_mappings(tokens, rows, top, ranks)
