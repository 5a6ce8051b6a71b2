"""What two different engines cannot be compared on."""

from .._model.requests import Request, fields_set
from .._model.side import Identity


def mismatch(request: Request, reference: Identity, candidate: Identity) -> str | None:
    ours, theirs = reference.capabilities.dialect, candidate.capabilities.dialect
    if ours.name == theirs.name:
        return None
    if request.max_tokens is None:
        return "it is another engine, whose context ends elsewhere"
    names = sorted(fields_set(request) & (ours.own_meanings | theirs.own_meanings))
    return f"it is another engine, which may mean another thing by {names[0]}" if names else None
