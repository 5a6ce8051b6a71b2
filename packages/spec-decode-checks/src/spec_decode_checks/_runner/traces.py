"""A trace as it is kept: whatever an engine put into words has its secrets masked."""

import msgspec

from .._model.scenario import Chunk, Crashed, Event, Finished, Malformed, Refused
from .._secrets import Secrets


def masked(event: Event, secrets: Secrets) -> Event:
    replace = msgspec.structs.replace
    match event:
        case Refused() | Malformed():
            return secrets.mask_fields(event, "reason")
        case Crashed():
            return secrets.mask_fields(event, "summary", "traceback")
        case Chunk():
            return replace(event, text=secrets.mask_output(event.text))
        case Finished(number, answer, contradictions):
            answer = replace(answer, text=secrets.mask_output(answer.text))
            if answer.finish_reason not in ("stop", "length"):
                answer = secrets.mask_fields(answer, "finish_reason")
            fields = {field: secrets.mask(text) for field, text in contradictions.items()}
            return Finished(number, answer, fields)
    return event
