"""Everything that an engine answered: all that a verdict is drawn from."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from ._engine import Completion, EngineInfo, Refusal, Request, TokenBudget, Tokens
from ._errors import UsageError
from ._files import read_limited, write_atomically
from ._options import Effort
from ._scores import Scores

FORMAT_VERSION = 1
MAX_MIB = 512
_MAGIC = b"spec-decode-checks recording "


class Case(msgspec.Struct, frozen=True):
    """A request, and the check that it serves."""

    check: str
    request: Request
    # What the model says without the parameter under test: it shows where the parameter bit.
    unconstrained: Tokens = ()
    # Judged token by token from the reference's scores, and not against a second generation.
    rescore: bool = False


class Trial(msgspec.Struct, frozen=True):
    case: Case
    answer: Completion | Refusal


class Crash(msgspec.Struct, frozen=True, kw_only=True):
    check: str
    summary: str
    traceback: str
    requests: tuple[Request, ...] = ()

    @property
    def signature(self) -> str:
        """Equal for crashes that differ in an index or an address alone."""
        return re.sub(r"-?\d+", "N", self.summary)


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    """Enough to tell two models apart."""

    info: EngineInfo
    is_server: bool
    probes: tuple[Tokens, ...]
    first_logprobs: tuple[Scores, ...]


class CandidateRecording(msgspec.Struct, kw_only=True, tag="candidate"):
    run_id: str
    effort: Effort
    # `spec-decode-checks run` arguments that name the candidate and the prompts.
    arguments: tuple[str, ...]
    identity: Identity | None = None  # None: it never started
    trials: list[Trial] = []
    crashes: list[Crash] = []
    budget: TokenBudget | None = None
    notes: list[str] = []


class Opinion(msgspec.Struct, kw_only=True):
    """The reference's side of one trial."""

    scores: Scores | None = None
    rerun: Completion | None = None
    refusal: str | None = None
    # The smallest bias that made the reference choose as the candidate did.
    nudge: float | None = None


class NoisePair(msgspec.Struct, frozen=True):
    """The reference against itself."""

    kind: str
    one: Scores
    other: Scores


class ReferenceRecording(msgspec.Struct, kw_only=True, tag="reference"):
    run_id: str
    arguments: tuple[str, ...]
    identity: Identity
    opinions: list[Opinion] = []
    noise: list[NoisePair] = []
    pieces: dict[int, str] = {}
    # The signature of a candidate's crash that needs no speculation.
    shared_crash: str | None = None


Recording = TypeVar("Recording", CandidateRecording, ReferenceRecording)


def save(recording: Recording, path: Path) -> None:
    content = bytearray(_MAGIC + b"%d\n" % FORMAT_VERSION)
    msgspec.msgpack.Encoder(enc_hook=_encode_array).encode_into(recording, content, len(content))
    write_atomically(path, bytes(content))


def load(path: Path, role: type[Recording]) -> Recording:
    header, _, body = read_limited(path, MAX_MIB, "recording").partition(b"\n")
    version = header.removeprefix(_MAGIC)
    if not header.startswith(_MAGIC) or not version.isdigit():
        raise UsageError(f"{path} is not a recording: make one with `spec-decode-checks record`")
    if int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {int(version)} and this release reads up to "
            f"{FORMAT_VERSION}: upgrade spec-decode-checks"
        )
    try:
        recording = msgspec.msgpack.decode(
            body, type=CandidateRecording | ReferenceRecording, dec_hook=_decode_array
        )
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is truncated or damaged ({error}): record it again") from None
    if not isinstance(recording, role):
        found, wanted = recording.__struct_config__.tag, role.__struct_config__.tag
        raise UsageError(f"{path} records the {found}: give the {wanted}'s recording in its place")
    return recording


def _encode_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    kind = "<f4" if array.dtype.kind == "f" else "<i4"
    return kind, array.shape, array.astype(kind).tobytes()


def _decode_array(_: type, encoded: Any) -> Any:
    kind, shape, content = encoded
    if kind not in ("<f4", "<i4"):
        raise ValueError(f"unknown array type {kind!r}")
    return np.frombuffer(content, kind).reshape(shape)
