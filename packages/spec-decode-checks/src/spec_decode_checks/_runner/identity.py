"""What an engine turns out to be, and whether two run the same model."""

import os
import platform
import statistics
import sys
import zlib

import msgspec

from .._engines.interface import Driver
from .._engines.launch import Launcher
from .._model.errors import UsageError
from .._model.requests import TOP_LIMITS, Refusal, Request
from .._model.scenario import Finished, Refused, Submit, outcomes
from .._model.scores import best, first, gaps, listed
from .._model.side import Capabilities, Identity, Setup, Side
from .._oracles.gaps import own_scores
from .._secrets import Secrets

PROBES = (
    "The quick test of a model is",
    "import os\nimport",
    "One, two, three,",
    "In the morning she walked to the",
    "Water boils at",
)
_COMPARED_LOGPROBS = 3
# Above what 16-bit kernels do to a typical position, and below what other weights do.
_LARGEST_MEDIAN_GAP = 0.5


def recorded_side(launcher: Launcher) -> Side:
    """Without its secrets, and with where it ran."""
    side = launcher.side
    if side.url is None:
        machine = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
        side = msgspec.structs.replace(side, python=side.python or sys.executable, machine=machine)
    return Side(**launcher.secrets.public(msgspec.structs.asdict(side)))


def identify(engine: Driver, secrets: Secrets) -> Identity:
    """A request's first token follows no draft, so it shows the model and not the speculation."""
    probes = tuple(p for p in engine.tokenize(PROBES) if p and not isinstance(p, Refusal))
    for top in (*TOP_LIMITS, 0):
        batch = tuple(Submit(Request(prompt=p, max_tokens=1, logprobs=top or None)) for p in probes)
        answers = outcomes(batch, engine.run(batch)) if batch else []
        if not all(isinstance(answer, Refused) for answer in answers):
            break
    given = (own_scores(a.completion) for a in answers if isinstance(a, Finished))
    logprobs = [first(scores, 1) for scores in given if scores is not None]
    return Identity(
        info=secrets.mask_fields(engine.info(), "name", "model"),
        capabilities=Capabilities(
            features=engine.features(),
            speculates=engine.speculates(),
            top_logprobs=top,
            listed_logprobs=min(map(listed, logprobs), default=0),
            layout=engine.layout(),
        ),
        probes=probes,
        first_logprobs=tuple(best(scores, _COMPARED_LOGPROBS) for scores in logprobs)
        if len(logprobs) == len(probes)
        else (),
        setup=Setup(**secrets.public(msgspec.structs.asdict(engine.setup()))),
    )


def ensure_same_model(reference: Identity, candidate: Identity, has_server: bool) -> None:
    ours, theirs = reference.info, candidate.info
    if not has_server and ours.model == theirs.model:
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
        f"{difference}. Start both alike, but for the change under test"
    )
