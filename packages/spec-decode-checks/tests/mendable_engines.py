"""Toy engines whose fault is gone once `TOY_MENDED` is set, as after a maintainer's fix."""

import os

import numpy as np
from msgspec.structs import replace
from toy_engine import ToyEngine


class Mendable(ToyEngine):
    """`also` is a second fault, of those that only this class has."""

    def __init__(self, model, config, **kwargs):
        if config and os.environ.get("TOY_MENDED"):
            config = {"length": config["length"]}
        super().__init__(model, config, **kwargs)
        self.faults = {self.fault, (config or {}).get("also")}
        self.wording = (config or {}).get("wording", "no slot")
        self.has_met_a_bias = self.has_met_a_stop = False
        if config and (fault := os.environ.get("TOY_FAULT")):
            self.fault = fault

    def generate(self, requests):
        if "crash-beside-a-stop" in self.faults:
            self._pair(requests)
        if "crash-after-a-stop" in self.faults and any(request.stop for request in requests):
            if self.has_met_a_stop:
                raise KeyError("a second stop")
            self.has_met_a_stop = True
        if "neighbours-penalty" in self.faults:
            most = max(request.presence_penalty for request in requests)
            requests = [replace(r, presence_penalty=r.presence_penalty or most) for r in requests]
        answers = super().generate(requests)
        self.has_met_a_bias |= any(request.logit_bias for request in requests)
        return answers

    def _pair(self, requests):
        if len(requests) > 1 and any(request.stop for request in requests):
            raise KeyError(f"{self.wording} {len(requests)}")

    def _constrain(self, request, logits, output, seen, offset):
        if "stale-after-a-bias" in self.faults and self.has_met_a_bias and offset:
            logits = np.roll(logits, 1)
        if "frequency-ignored" in self.faults and offset:
            request = replace(request, frequency_penalty=0.0)
        if "bias-ignored" in self.faults:
            request = replace(request, logit_bias=None)
        if "bad-words-ignored" in self.faults:
            request = replace(request, bad_words=())
        if "frequency-reversed" in self.faults:
            request = replace(request, frequency_penalty=-request.frequency_penalty)
        return super()._constrain(request, logits, output, seen, offset)

    def _draft(self, text):
        draft = super()._draft(text)
        return [32] * len(draft) if "poor-drafts" in self.faults else draft
