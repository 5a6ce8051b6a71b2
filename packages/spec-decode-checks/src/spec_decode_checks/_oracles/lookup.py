"""What an n-gram drafter would have proposed, worked out from the tokens alone."""

from collections.abc import Iterator
from typing import NamedTuple

from .._model.requests import Completion, Tokens
from .._model.side import EngineInfo

_USUAL_RANGE = (1, 4)
_USUAL_LENGTH = 4


class Proposal(NamedTuple):
    token: int  # -1: none
    offset: int  # within the step; -1 in a step without a draft
    matched: int  # length of the n-gram behind the draft


_NONE = Proposal(-1, -1, 0)


def draft_length(info: EngineInfo) -> int:
    return info.draft_length or _USUAL_LENGTH


def proposals(
    prompt: Tokens, tokens: Tokens, info: EngineInfo, *, latest: bool = False
) -> Iterator[Proposal]:
    """One for each token, decided by the tokens before it. A bonus position proposes none."""
    shortest, longest = info.lookup_range or _USUAL_RANGE
    sequence = prompt + tokens
    # As characters, so that the search runs at the speed of str.find.
    text = "".join([chr(token % 0x110000) for token in sequence])
    find = text.rfind if latest or info.lookup_pads else text.find
    draft: Tokens = ()
    offset = matched = 0
    for end in range(len(prompt), len(sequence)):
        if not draft and end > len(prompt):
            for matched in range(min(longest, end - 1), shortest - 1, -1):
                if (start := find(text[end - matched : end], 0, end - 1)) >= 0:
                    start += matched
                    draft = sequence[start : min(start + draft_length(info), end)]
                    break
            else:
                matched = 0
            if info.lookup_pads:
                draft += sequence[end - 1 : end] * (draft_length(info) - len(draft))
            offset = 0
        if not draft:
            yield _NONE
            continue
        proposed = draft[offset] if offset < len(draft) else -1
        yield Proposal(proposed, offset, matched)
        offset += 1
        if proposed != sequence[end]:
            draft = ()


def blocks_of(prompt: Tokens, completion: Completion, info: EngineInfo) -> Tokens:
    """Tokens per step: as the engine reported them, or else as n-gram drafts would give them."""
    if completion.blocks is not None:
        return completion.blocks
    blocks: list[int] = []
    for proposal in proposals(prompt, completion.tokens, info):
        if proposal.offset > 0:
            blocks[-1] += 1
        else:
            blocks.append(1)
    return tuple(blocks)


class Place(NamedTuple):
    """Of a token within its step."""

    offset: int
    is_bonus: bool  # it follows a draft that was accepted whole


def place_of(
    prompt: Tokens, completion: Completion, position: int, info: EngineInfo
) -> Place | None:
    """None where it could only be guessed."""
    is_known = completion.blocks is not None or info.lookup_range
    if not is_known or not 0 <= position < len(completion.tokens):
        return None
    offsets = offsets_of(prompt, completion, info)
    offset, drafted = offsets[position], info.draft_length
    with_accepted = [size for size, accepted in completion.drafts if accepted]
    # The last step may have been cut down to one token.
    if offset and 0 <= len(with_accepted) - offsets.count(1) <= 1:
        drafted = with_accepted[offsets[: position + 1].count(1) - 1]
    return Place(offset, offset == drafted)


def offsets_of(prompt: Tokens, completion: Completion, info: EngineInfo) -> list[int]:
    """Each token's place within its step."""
    return [offset for size in blocks_of(prompt, completion, info) for offset in range(size)]
