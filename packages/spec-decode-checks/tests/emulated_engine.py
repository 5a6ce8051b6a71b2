import os
from pathlib import Path

from toy_engine import ToyEngine

from spec_decode_checks._engines import setup


class OnTheCpu(ToyEngine):
    def __init__(self, model, config, dtype=None):
        super().__init__(model, config)
        self._hardware = {"device": "cpu"}
        # As the emulator does when Python starts. The real one would take seconds in each process.
        setup._INHERITED["INTERPRETED_VLLM"] = "gpu=mi300x,accelerator=rocm,gib=8"


class Emulated(OnTheCpu):
    """It tells of its references as interpreted-vllm does."""

    def __init__(self, model, config):
        super().__init__(model, config)
        self._hardware = {"device": "cuda"}
        _use("_C.rms_norm")

    def generate(self, requests):
        if any(request.bad_words for request in requests):
            _use("_C.bad_words")
        return super().generate(requests)

    def score(self, pairs, top):
        _use("_C.score")
        return super().score(pairs, top)


def _use(name):
    for path in os.environ["INTERPRETED_VLLM_REFERENCES"].split(os.pathsep):
        with Path(path).open("a") as file:
            print(name, file=file)
