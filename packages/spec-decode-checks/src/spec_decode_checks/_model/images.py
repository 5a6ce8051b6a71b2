"""Small pictures to ask about. They are drawn here, so that no file or network is needed."""

import base64
import struct
from typing import Any

from .requests import Chat

_SIDE = 64
_STEPS = ((251, 13, 97), (29, 181, 227))
_QUESTION = "Say three times what colours the stripes have."


def question_about(*pictures: int) -> Chat:
    """Each number gives another picture."""
    images: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": _striped(number)}} for number in pictures
    ]
    return Chat(({"role": "user", "content": [*images, {"type": "text", "text": _QUESTION}]},))


def _striped(number: int) -> str:
    """As a data URL. A BMP is only a header and its pixels."""
    colours = [bytes((number + 1) * step % 256 for step in steps) for steps in _STEPS]
    pixels = b"".join(colours[row // (4 + number % 13) % 2] * _SIDE for row in range(_SIDE))
    header = struct.pack("<2sIIIIHHHH", b"BM", 26 + len(pixels), 0, 26, 12, _SIDE, _SIDE, 1, 24)
    return f"data:image/bmp;base64,{base64.b64encode(header + pixels).decode()}"
