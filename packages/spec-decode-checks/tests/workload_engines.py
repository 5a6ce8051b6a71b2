"""Toy engines for what only some workloads reach: length, min_p and a drafter that samples."""

import numpy as np
from msgspec.structs import replace
from toy_engine import EOS, ToyEngine, _state, _tempered


class Roomy(ToyEngine):
    """It has any context, knows min_p, and lets the candidate `spoil(request, position)`."""

    def __init__(self, model, config, context=512, **kwargs):
        super().__init__(model, config, **kwargs)
        self.config, self.context = config or {}, context

    def info(self):
        return replace(super().info(), max_model_len=self.context)

    def _complete(self, request, batch):
        return super()._complete(self.config.get("misread", lambda r: r)(request), batch)

    def _constrain(self, request, logits, output, seen, offset):
        logits = super()._constrain(request, logits, output, seen, offset)
        spoil = self.config.get("spoil")
        return np.roll(logits, 1) if spoil and spoil(request, len(output)) else logits

    def _choose(self, request, logits, proposed, draw):
        is_skipped = self.config.get("min_p") == "skipped" and proposed is not None
        if request.min_p and not is_skipped:
            heat = 1 if self.model == "toy-min-p-first" else request.temperature
            least = logits.max() + heat * np.log(request.min_p)
            logits = np.where(logits >= least, logits, -np.inf)
        return super()._choose(request, logits, proposed, draw)

    def _ending(self, request, text, start, inside_block):
        token, count = text[-1], len(text) - start
        if token in request.stop_token_ids or (token == EOS and not request.ignore_eos):
            return "stop"
        if request.stop and any(stop in self.decode([text[start:]])[0] for stop in request.stop):
            return "stop"
        room = self.context - start - (self.config.get("ends_early", False) and inside_block)
        return "length" if count >= min(request.max_tokens or room, room) else None


class SamplingDrafter(Roomy):
    """Rejection sampling against a drafter that is the model with an error."""

    def __init__(self, model, config, **kwargs):
        super().__init__(model, config, **kwargs)
        self.drafter = self.table + np.random.default_rng(1).normal(0, 1, self.table.shape)
        self.chance = np.random.default_rng(self.random.getrandbits(32))

    def info(self):
        return replace(super().info(), lookup_range=None)

    def _complete(self, request, batch):
        self.request = request
        return super()._complete(request, batch)

    def _draft(self, text):
        request, text, self.drawn = self.request, list(text), []
        for _ in range(self.length):
            logits = self.drafter[_state(text)]
            settings = request.temperature or 0.01, request.top_k, request.top_p
            chances = np.array(_tempered(logits.tobytes(), *settings))
            waits = self.chance.exponential(size=len(logits))
            text.append(int((chances / waits).argmax()))
            if self.fault == "raw-draft-chances":
                chances = np.array(_tempered(logits.tobytes(), 1.0, 0, 1.0))
            self.drawn.append((chances, waits))
        return text[len(text) - self.length :]

    def _choose(self, request, logits, proposed, draw):
        if proposed is None or not request.temperature or request.min_p:
            return super()._choose(request, logits, None, draw)
        settings = request.temperature, request.top_k, request.top_p
        wanted = np.array(_tempered(logits.tobytes(), *settings))
        drafted, waits = self.drawn.pop(0)
        if self.chance.random() * drafted[proposed] < wanted[proposed]:
            return proposed
        if self.fault != "shared-noise":
            waits = self.chance.exponential(size=len(waits))
        return int((np.maximum(wanted - drafted, 0) / waits).argmax())


class IgnoresTheSeed(ToyEngine):
    def _choose(self, request, logits, proposed, draw):
        is_lost = self.model == "toy-without-seeds" or (self.fault and proposed is not None)
        return super()._choose(request, logits, proposed, self.random if is_lost else draw)
