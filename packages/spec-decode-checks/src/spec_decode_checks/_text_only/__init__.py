"""What takes the place of rescoring where a server shows only text."""

from typing import NamedTuple

from .._model.side import Identity
from .._oracles.request_result import Judge
from .._runner.answers import Answers
from .._runner.noise import SampleNoise, decode_twice
from .answers import TextAnswers
from .judge import TextJudge
from .noise import generate_twice


class Pipeline(NamedTuple):
    sample_noise: SampleNoise
    answers: type[Answers]
    judge: type[Judge]


def pipeline_for(engine: Identity) -> Pipeline:
    if engine.capabilities.is_text_only:
        return Pipeline(generate_twice, TextAnswers, TextJudge)
    return Pipeline(decode_twice, Answers, Judge)
