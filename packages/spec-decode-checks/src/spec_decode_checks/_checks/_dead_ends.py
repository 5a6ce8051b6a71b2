"""Drafts after which two constraints leave no token, so that a verifier's next row has no mass.

The grammar goes on with the draft or with digits, and only the digits are allowed.
"""

import itertools
from collections.abc import Iterator

from .._model.requests import Request
from ._material import Fields, Material, Window
from ._parameters import as_regex

_DIGIT = "7"
_WAY_OUT = f"|{_DIGIT}{{9}})"
_PATHS: tuple[Fields, ...] = ({"temperature": 1.0, "top_k": 1}, {})


def dead_ends(material: Material) -> Iterator[Request]:
    """At each offset of a block that has a row after it."""
    for offset in range(material.longest_block - 1):
        windows = (window for window in material.windows if window.block > offset + 1)
        aims = ((window, _constraints(material, window, offset)) for window in windows)
        usable = ((window, fields) for window, fields in aims if fields)
        for window, fields in itertools.islice(usable, material.effort.repeats // 2):
            length = material.lead + offset + 2
            for path in _PATHS:
                yield material.request(window.prompt, length, ignore_eos=False, **fields, **path)


def is_dead_end(request: Request) -> bool:
    return (request.regex or "").endswith(_WAY_OUT)


def _constraints(material: Material, window: Window, offset: int) -> Fields:
    position, digit = material.lead + offset, material.encode(_DIGIT)[-1:]
    earlier, drafted = window.expected[:position], window.expected[: material.lead + window.block]
    # On its own, a token may lose its leading space.
    pieces = [material.decode((*digit, token)).removeprefix(_DIGIT) for token in drafted]
    if not all(pieces) or material.decode(digit) != _DIGIT:
        return {}
    allowed = [*pieces[:position], _DIGIT]
    # Wherever the answer gets to, just one allowed token fits, and none on the draft's way.
    for place in range(position + 2):
        ahead = "".join(pieces[place:])
        fitting = {piece for piece in allowed if ahead.startswith(piece) or piece.startswith(ahead)}
        if len(fitting) != (place < position):
            return {}
    before, draft = as_regex("".join(pieces[:position])), as_regex("".join(pieces[position:]))
    if before is None or draft is None or any(_DIGIT in piece for piece in pieces):
        return {}
    regex = f"{before}({draft}{_WAY_OUT}"
    return {"regex": regex, "allowed_token_ids": tuple(sorted({*earlier, *digit}))}
