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
from .._model.scenario import Finished, Malformed, Refused, Submit, outcomes
from .._model.scores import Scores, best, first, gaps, listed
from .._model.side import Capabilities, Identity, Side
from .._oracles.gaps import own_scores
from .._oracles.spelled.pieces import placed, scores_of
from .._secrets import Secrets, public_variables
from .traces import with_masked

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
    settings = {name: getattr(side, name) for name in ("model", "speculative_config", "kwargs")}
    public = launcher.secrets.public(settings)
    return msgspec.structs.replace(side, env=public_variables(side.env), **public)


def identify(engine: Driver, secrets: Secrets) -> Identity:
    """A request's first token follows no draft, so it shows the model and not the speculation."""
    probes = tuple(p for p in engine.tokenize(PROBES) if p and not isinstance(p, Refusal))
    features = engine.features()
    is_text = "text-only" in features
    declined = (Refused, Malformed) if is_text else (Refused,)
    for top in (*TOP_LIMITS, 0):
        batch = tuple(Submit(Request(prompt=p, max_tokens=1, logprobs=top or None)) for p in probes)
        answers = outcomes(batch, engine.run(batch)) if batch else []
        if not all(isinstance(answer, declined) for answer in answers):
            break
    served = [answer for answer in answers if isinstance(answer, Finished)]
    logprobs = [first(scores, 1) for scores in map(_scores, served) if scores is not None]
    setup = engine.setup()
    return Identity(
        info=with_masked(secrets, engine.info(), "name", "model"),
        capabilities=Capabilities(
            features=features,
            speculates=engine.speculates(),
            top_logprobs=top if logprobs or not is_text else 0,
            # A list of texts lacks those that cannot be read.
            listed_logprobs=0 if is_text else min(map(listed, logprobs), default=0),
            layout=engine.layout(),
            dialect=engine.dialect(),
        ),
        probes=probes,
        first_logprobs=tuple(best(scores, _COMPARED_LOGPROBS) for scores in logprobs)
        if len(logprobs) == len(probes)
        else (),
        setup=msgspec.structs.replace(setup, variables=public_variables(setup.variables)),
        first_texts=tuple(secrets.mask_output(a.completion.text) for a in served)
        if is_text and len(served) == len(probes)
        else (),
        instance=engine.instance(),
    )


def _scores(answer: Finished) -> Scores | None:
    if answer.spelling is None:
        return own_scores(answer.completion)
    return scores_of(pieces[:1]) if (pieces := placed(answer)) else None


def ensure_same_model(reference: Identity, candidate: Identity, has_server: bool) -> None:
    ours, theirs = reference.info, candidate.info
    if reference.capabilities.is_text_only and not candidate.capabilities.is_text_only:
        raise UsageError(
            "the reference shows only text, and the candidate was recorded with token ids: use "
            "`run`, or record the candidate's server with --engine openai"
        )
    if not has_server and ours.model == theirs.model:
        return  # booted from one folder: a difference is the candidate's fault
    pairs = zip(reference.first_logprobs, candidate.first_logprobs, strict=False)
    differences = [float(gaps(one, other)[0]) for one, other in pairs] or [0.0]
    texts = zip(reference.first_texts, candidate.first_texts, strict=False)
    dialects = {side.capabilities.dialect.name for side in (reference, candidate)}
    # Engines count their context differently, and a server with only text may not tell it.
    count_alike = len(dialects) == 1 and not reference.capabilities.is_text_only
    count_alike &= not candidate.capabilities.dialect.drafts_shorten_context
    if reference.probes != candidate.probes:
        difference = "their tokenizers differ"
    elif (gap := statistics.median(differences)) > _LARGEST_MEDIAN_GAP:
        difference = f"their first logprobs differ by {gap:.2g} before any draft"
    elif (other := sum(one != two for one, two in texts)) > len(PROBES) / 2:
        difference = f"{other} of {len(PROBES)} first tokens differ before any draft"
    elif count_alike and ours.max_model_len != theirs.max_model_len:
        difference = f"their max_model_len is {ours.max_model_len} and {theirs.max_model_len}"
    else:
        return
    raise UsageError(
        f"the reference ({ours.model}) and the candidate ({theirs.model}) are different models: "
        f"{difference}. Start both alike, but for the change under test"
    )
