"""What the oracles are given beside the answers, and what they say."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .._model.kinds import Kind
from .._model.requests import Request, unscored
from .._model.text_only import CHARACTERS
from .noise import Noise


class Mismatch(NamedTuple):
    kind: Kind
    position: int | None
    message: str
    # A rare spike of noise could explain it. Whether one does depends on how many there are.
    may_be_spike: bool = False
    needs_whole_run: bool = False  # one check's requests may be too few to show it
    duplicate_of: str = ""  # a plainer check that shows the same fault
    # Tells two bugs of one kind apart. It is part of a finding's id, as the kind is.
    variant: str = ""
    margin: float = math.inf  # of a wrong token: the error in logprobs that would explain it
    behind: float = math.inf  # and how far the reference puts it behind its own choice

    @property
    def label(self) -> str:
        """Its kind, with the name of the field if it is about one."""
        return self.kind.value.format(self.variant)


LATE, EARLY, SYSTEMATIC = "late", "early", "steady"
_IN_THE_PROMPT = {
    Kind.MISSING_LOGPROBS: Kind.MISSING_PROMPT_LOGPROBS,
    Kind.MALFORMED_LOGPROBS: Kind.MALFORMED_PROMPT_LOGPROBS,
}


def in_the_prompt(request: Request, mismatch: Mismatch) -> Mismatch:
    """A problem of the prompt's logprobs, which were judged as if they were an output's."""
    row = mismatch.position
    where = "" if row is None else f"at prompt position {row + unscored(request)}, "
    kind = _IN_THE_PROMPT.get(mismatch.kind, Kind.WRONG_PROMPT_LOGPROBS)
    return mismatch._replace(kind=kind, position=None, message=where + mismatch.message)


class Flip(NamedTuple):
    """A greedy choice that differs by less than the noise."""

    margin: float


class Undecided(NamedTuple):
    """A greedy choice that differs, where the reference cannot show by how much."""

    position: int


Remark = Mismatch | Flip | Undecided


@dataclass(frozen=True)
class Tolerances:
    noise: Noise
    pieces: dict[int, str]

    @property
    def flip_margin(self) -> float:
        """Two tokens can each be off by the tolerance, in opposite directions."""
        return 2 * self.noise.tolerance

    def name(self, token: int) -> str:
        if token not in self.pieces:
            return f"token {token}"
        return repr(self.pieces[token]) + f" ({token})" * (token < CHARACTERS)
