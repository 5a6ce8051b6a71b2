"""The types of Triton's IR. Its integers have no sign, and are read as NumPy's signed ones."""

import functools
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .._errors import unsupported

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i1": np.bool_,
        "i8": np.int8,
        "i16": np.int16,
        "i32": np.int32,
        "i64": np.int64,
        "ptr": np.uint64,
        "f8E4M3FN": ml_dtypes.float8_e4m3fn,
        "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
        "f8E5M2": ml_dtypes.float8_e5m2,
        "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
        "bf16": ml_dtypes.bfloat16,
        "f16": np.float16,
        "f32": np.float32,
        "f64": np.float64,
    }.items()
}


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str  # a key of DTYPES
    pointee: str | None = None


@functools.cache
def parse_type(text: str) -> Type:
    parts = re.fullmatch(r"(?:tensor<((?:\d+x)+))?(!tt\.ptr<)?(\w+)(?:, \d+)?>*", text)
    if parts is None or parts[3] not in DTYPES:
        raise unsupported(f"the type {text}")
    shape = tuple(map(int, re.findall(r"\d+", parts[1] or "")))
    return Type(shape, "ptr", parts[3]) if parts[2] else Type(shape, parts[3])


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def llvm_type(element: str) -> str:
    """Floats of 8 and 16 bits are held as their bits."""
    if not is_float(element):
        return element
    return {"f32": "float", "f64": "double"}.get(element) or f"i{8 * DTYPES[element].itemsize}"
