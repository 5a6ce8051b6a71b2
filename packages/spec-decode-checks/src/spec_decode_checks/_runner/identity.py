"""What an engine turns out to be, and whether two run the same model."""

import os
import platform
import statistics
import sys
import zlib
from contextlib import closing, suppress

import msgspec

from .._engines.interface import Driver
from .._engines.launch import Launcher, are_one_server, in_text
from .._model.errors import EngineCrash, UsageError
from .._model.requests import TOP_LIMITS, Refusal, Request
from .._model.scenario import Finished, Malformed, Refused, Submit, outcomes
from .._model.scores import Scores, best, first, gaps, listed
from .._model.side import COMPARED_LOGPROBS, Capabilities, Identity, Side
from .._model.workload import Thresholds
from .._oracles.gaps import own_scores
from .._oracles.text_tokens import placed, scores_of
from .._secrets import Secrets, public_variables
from .traces import with_masked

PROBES = (
    "The quick test of a model is",
    "import os\nimport",
    "One, two, three,",
    "In the morning she walked to the",
    "Water boils at",
)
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
    own = engine.describe()
    is_text, setup = "text-only" in own.features, own.setup
    declined = (Refused, Malformed) if is_text else (Refused,)
    for top in (*TOP_LIMITS, 0):
        batch = tuple(Submit(Request(prompt=p, max_tokens=1, logprobs=top or None)) for p in probes)
        answers = outcomes(batch, engine.run(batch)) if batch else []
        if not all(isinstance(answer, declined) for answer in answers):
            break
    served = [answer for answer in answers if isinstance(answer, Finished)]
    logprobs = [first(scores, 1) for scores in map(_scores, served) if scores is not None]
    return Identity(
        info=with_masked(secrets, own.info, "name", "model"),
        capabilities=Capabilities(
            features=own.features,
            speculates=own.speculates,
            top_logprobs=top if logprobs or not is_text else 0,
            # A list of texts lacks those that cannot be read.
            listed_logprobs=0 if is_text else min(map(listed, logprobs), default=0),
            layout=own.layout,
            semantics=own.semantics,
        ),
        probes=probes,
        first_logprobs=tuple(best(scores, COMPARED_LOGPROBS) for scores in logprobs)
        if len(logprobs) == len(probes)
        else (),
        setup=msgspec.structs.replace(setup, variables=public_variables(setup.variables)),
        first_texts=tuple(secrets.mask_output(a.completion.text) for a in served)
        if is_text and len(served) == len(probes)
        else (),
        instance=own.instance,
    )


def _scores(answer: Finished) -> Scores | None:
    if answer.tokenized is None:
        return own_scores(answer.completion)
    return scores_of(pieces[:1]) if (pieces := placed(answer)) else None


def ensure_same_model(reference: Identity, candidate: Identity, has_server: bool) -> None:
    of_reference, of_candidate = reference.info, candidate.info
    if reference.capabilities.is_text_only and not candidate.capabilities.is_text_only:
        raise UsageError(
            "the reference shows only text, and the candidate was recorded with token ids: use "
            "`run`, or record the candidate's server with --engine openai"
        )
    if not has_server and of_reference.model == of_candidate.model:
        return  # booted from one folder: a difference is the candidate's fault
    pairs = zip(reference.first_logprobs, candidate.first_logprobs, strict=False)
    differences = [float(gaps(one, other)[0]) for one, other in pairs] or [0.0]
    texts = zip(reference.first_texts, candidate.first_texts, strict=False)
    semantics = {side.capabilities.semantics.name for side in (reference, candidate)}
    # Engines count their context differently, and a server with only text may not tell it.
    count_alike = len(semantics) == 1 and not reference.capabilities.is_text_only
    count_alike &= not candidate.capabilities.semantics.drafts_shorten_context
    if reference.probes != candidate.probes:
        difference = "their tokenizers differ"
    elif (gap := statistics.median(differences)) > _LARGEST_MEDIAN_GAP:
        difference = f"their first logprobs differ by {gap:.2g} before any draft"
    elif (other := sum(one != two for one, two in texts)) > len(PROBES) / 2:
        difference = f"{other} of {len(PROBES)} first tokens differ before any draft"
    elif count_alike and of_reference.max_model_len != of_candidate.max_model_len:
        difference = (
            f"their max_model_len is {of_reference.max_model_len} and {of_candidate.max_model_len}"
        )
    else:
        return
    raise UsageError(
        f"the reference ({of_reference.model}) and the candidate ({of_candidate.model}) are "
        f"different models: {difference}. Start both alike, but for the change under test"
    )


def comparable(
    reference: Launcher, candidate: Launcher, thresholds: Thresholds
) -> tuple[Launcher, Launcher]:
    """Servers are up already, so a mistake need not wait until the candidate's turn is over."""
    if thresholds.min_acceptance is not None and not (
        candidate.side.url or candidate.side.speculative_config
    ):
        raise UsageError("--min-acceptance needs a candidate that speculates: drop it")
    servers = [_identified(launcher) for launcher in (reference, candidate) if launcher.side.url]
    if len(servers) == 2 and _are_one(reference, candidate):
        raise UsageError(
            f"{reference.side.url} and {candidate.side.url} lead to one model on one server, which "
            "would agree with itself: start a second server, or use `record`"
        )
    if any(server.capabilities.is_text_only for server in servers):
        reference, candidate = in_text(reference), in_text(candidate)
        if not all(server.capabilities.is_text_only for server in servers):
            servers = [_identified(reference), _identified(candidate)]
    if len(servers) == 2:
        ensure_same_model(servers[0], servers[1], has_server=True)
    return reference, candidate


def _are_one(reference: Launcher, candidate: Launcher) -> bool:
    with suppress(EngineCrash):  # the run will meet it again
        return are_one_server(reference, candidate)
    return False


def _identified(launcher: Launcher) -> Identity:
    try:
        with closing(launcher.open()) as server:
            return identify(server, launcher.secrets)
    except EngineCrash as crash:
        raise UsageError(f"{crash.summary}. Start the server, or correct its URL") from None
