"""Telling whether two engines run the same model."""

import statistics

from .._engine import Completion, Engine, Refusal, Request
from .._errors import UsageError
from .._recording import Identity
from .._scores import gaps

_PROBES = (
    "The quick test of a model is",
    "import os\nimport",
    "One, two, three,",
    "In the morning she walked to the",
    "Water boils at",
)
# Above what 16-bit kernels do to a typical position, and below what other weights do.
_LARGEST_MEDIAN_GAP = 0.5


def identify(engine: Engine, is_server: bool) -> Identity:
    """A request's first token follows no draft, so it shows the model and not the speculation."""
    probes = tuple(p for p in engine.tokenize(_PROBES) if not isinstance(p, Refusal))
    answers = engine.generate([Request(prompt=probe, max_tokens=1, logprobs=3) for probe in probes])
    return Identity(
        info=engine.info(),
        is_server=is_server,
        probes=probes,
        first_logprobs=tuple(
            a.logprobs for a in answers if isinstance(a, Completion) and a.logprobs
        ),
    )


def ensure_same_model(reference: Identity, candidate: Identity) -> None:
    ours, theirs = reference.info, candidate.info
    if not reference.is_server and not candidate.is_server and ours.model == theirs.model:
        return  # booted from one folder: a difference is the candidate's fault
    pairs = zip(reference.first_logprobs, candidate.first_logprobs, strict=False)
    differences = [float(gaps(one, other)[0]) for one, other in pairs] or [0.0]
    if reference.probes != candidate.probes:
        difference = "their tokenizers differ"
    elif (gap := statistics.median(differences)) > _LARGEST_MEDIAN_GAP:
        difference = f"their first logprobs differ by {gap:.2g} before any draft"
    elif ours.max_model_len != theirs.max_model_len:
        difference = f"their max_model_len is {ours.max_model_len} and {theirs.max_model_len}"
    else:
        return
    raise UsageError(
        f"the reference ({ours.model}) and the candidate ({theirs.model}) are different models: "
        f"{difference}. Start both alike, but for the speculative config"
    )
