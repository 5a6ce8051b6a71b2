"""A trace as it is kept: whatever an engine put into words has its secrets masked."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from .._model.requests import Completion, Message
from .._model.scenario import Crashed, Event, Finished, Malformed, Refused
from .._model.text_only import as_tokens
from .._secrets import Secrets

_Struct = TypeVar("_Struct", bound=Struct)


def with_masked(secrets: Secrets, struct: _Struct, *fields: str) -> _Struct:
    return replace(struct, **{name: secrets.mask(getattr(struct, name)) for name in fields})


def masked(event: Event, secrets: Secrets) -> Event:
    match event:
        case Refused() | Malformed():
            return with_masked(secrets, event, "reason")
        case Crashed():
            return with_masked(secrets, event, "summary", "traceback")
        case Finished(tokenized=tokenized) if tokenized is not None:
            answer = _completion(event.completion, secrets)
            if answer.text != event.completion.text:
                # Cut into characters or pieces, a secret would be kept all the same.
                answer = replace(answer, tokens=as_tokens(answer.text))
                tokenized = replace(tokenized, pieces=())
            return replace(event, completion=answer, tokenized=tokenized)
        case Finished():
            return replace(
                event,
                completion=_completion(event.completion, secrets),
                contradictions={k: secrets.mask(text) for k, text in event.contradictions.items()},
                other_choices=tuple(_completion(other, secrets) for other in event.other_choices),
                message=event.message and _message(event.message, secrets),
            )
    return event


def _completion(answer: Completion, secrets: Secrets) -> Completion:
    answer = replace(answer, text=secrets.mask_output(answer.text))
    is_known = answer.finish_reason in ("stop", "length", "repetition")
    return answer if is_known else with_masked(secrets, answer, "finish_reason")


def _message(message: Message, secrets: Secrets) -> Message:
    mask = secrets.mask_output
    calls = tuple((mask(name), mask(arguments)) for name, arguments in message.calls)
    return replace(
        message, reasoning=mask(message.reasoning), content=mask(message.content), calls=calls
    )
