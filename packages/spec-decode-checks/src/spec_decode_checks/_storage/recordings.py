"""A recording as a file: a line with its version, a line with its checksum, then MessagePack."""

import hashlib
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from .._model.errors import UsageError
from .._model.recording import CandidateRecording, ReferenceRecording
from . import version_1
from .files import read_limited, write_atomically

FORMAT_VERSION = 2
MAX_MIB = 512
_MAGIC = b"spec-decode-checks recording "

Recording = TypeVar("Recording", CandidateRecording, ReferenceRecording)


def save(recording: Recording, path: Path) -> None:
    body = encoded(recording)
    write_atomically(path, b"%b%d\n%b\n%b" % (_MAGIC, FORMAT_VERSION, _checksum(body), body))


def encoded(value: object, order: Literal["deterministic"] | None = None) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_array, order=order)


def load(path: Path, role: type[Recording]) -> Recording:
    header, _, body = read_limited(path, MAX_MIB, "recording").partition(b"\n")
    digits = header.removeprefix(_MAGIC)
    if header.startswith(_MAGIC) and header.endswith(b"\r"):
        raise UsageError(f"{path} was copied as text, which changed its bytes: copy it as binary")
    if not header.startswith(_MAGIC) or not digits.isdigit() or len(digits) > 9 or not int(digits):
        raise UsageError(f"{path} is not a recording: make one with `spec-decode-checks record`")
    if int(digits) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {int(digits)} and this release reads up to "
            f"{FORMAT_VERSION}: upgrade spec-decode-checks"
        )
    try:
        recording = _version_1(body) if int(digits) == 1 else _current(body)
    except (msgspec.DecodeError, ValueError) as error:
        raise UsageError(f"{path} is truncated or damaged ({error}): record it again") from None
    if not isinstance(recording, role):
        found, wanted = recording.__struct_config__.tag, role.__struct_config__.tag
        raise UsageError(f"{path} records the {found}: give the {wanted}'s recording in its place")
    return recording


def _current(content: bytes) -> CandidateRecording | ReferenceRecording:
    checksum, _, body = content.partition(b"\n")
    if checksum != _checksum(body):
        raise ValueError("its checksum does not match")
    recording: CandidateRecording | ReferenceRecording = msgspec.msgpack.decode(
        body, type=CandidateRecording | ReferenceRecording, dec_hook=_decode_array
    )
    return recording


def _version_1(body: bytes) -> CandidateRecording | ReferenceRecording:
    shape = version_1.Candidate | version_1.Reference
    old: version_1.Candidate | version_1.Reference
    old = msgspec.msgpack.decode(body, type=shape, dec_hook=_decode_array)
    return old.migrated()


def _checksum(body: bytes) -> bytes:
    return b"sha256 " + hashlib.sha256(body).hexdigest().encode()


def _encode_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    kind = "<f4" if array.dtype.kind == "f" else "<i4"
    return kind, array.shape, array.astype(kind).tobytes()


def _decode_array(_: type, encoded: Any) -> Any:
    kind, shape, content = encoded
    if kind not in ("<f4", "<i4"):
        raise ValueError(f"unknown array type {kind!r}")
    return np.frombuffer(content, kind).reshape(shape)
