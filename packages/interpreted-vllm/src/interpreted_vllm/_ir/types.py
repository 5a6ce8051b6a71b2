"""The types of Triton's IR. Its integers have no sign, and are held as NumPy's signed ones."""

import functools
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._errors import unsupported

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i1": np.bool_,
        "i8": np.int8,
        "i16": np.int16,
        "i32": np.int32,
        "i64": np.int64,
        "bf16": ml_dtypes.bfloat16,
        "f16": np.float16,
        "f32": np.float32,
        "f64": np.float64,
    }.items()
}


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str  # a key of DTYPES; a pointer is an "i64"
    pointee: str | None


@functools.cache
def parse_type(text: str) -> Type:
    parts = re.fullmatch(r"(?:tensor<((?:\d+x)+))?(!tt\.ptr<)?(\w+)(?:, \d+)?>*", text)
    if parts is None or parts[3] not in DTYPES:
        raise unsupported(f"the type {text}")
    shape = tuple(map(int, re.findall(r"\d+", parts[1] or "")))
    return Type(shape, "i64", parts[3]) if parts[2] else Type(shape, parts[3], None)


def whole(value: Array, shape: tuple[int, ...]) -> Array:
    """The value with each axis of its block at full length."""
    return value if value.shape[1:] == shape else np.broadcast_to(value, (len(value), *shape))
