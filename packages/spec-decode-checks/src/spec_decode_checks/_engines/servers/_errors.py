"""What a server's error says, and what that means for the run."""

import email.utils
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

Meaning = Literal["refused", "busy", "loading", "forbidden", "crashed", "odd"]

_BY_STATUS: dict[int, Meaning] = {
    **dict.fromkeys((400, 413, 422, 501), "refused"),
    **dict.fromkeys((401, 403), "forbidden"),
    # Never 500: a retry would hide the crash that is being looked for.
    **dict.fromkeys((408, 429, 502, 503, 504), "busy"),
    424: "crashed",  # TGI's failed generation
}


class Busy(Exception):
    """`seconds` is how long the server asks to be left alone, if it says that it will be back."""

    def __init__(self, reason: str, seconds: float | None = None) -> None:
        self.reason, self.seconds = reason, seconds


class Failed(NamedTuple):
    status: int
    message: str

    @classmethod
    def in_body(cls, status: int, text: str) -> Self:
        with suppress(ValueError, RecursionError):
            text = _message(json.loads(text)) or text
        return cls(status, text)

    @classmethod
    def in_event(cls, event: dict[str, Any]) -> Self | None:
        if (error := event.get("error")) is None:
            return None
        fields = error if isinstance(error, dict) else event
        codes = (str(fields.get(name)) for name in ("code", "http_status_code"))
        status = next((int(code) for code in codes if code.isdecimal()), 500)
        return cls(status, _message(event) or str(error))


class Errors(NamedTuple):
    """`phrases` are those by which one kind of server means other than its status says."""

    phrases: Mapping[str, Meaning] = {}

    def meaning(self, failed: Failed) -> Meaning:
        said = (meaning for words, meaning in self.phrases.items() if words in failed.message)
        usual = _BY_STATUS.get(failed.status, "crashed" if failed.status >= 500 else "odd")
        return next(said, usual)


def retry_after(headers: Mapping[str, str]) -> float | None:
    given = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(given))
    date = email.utils.parsedate_tz(given)
    return None if date is None else max(0.0, email.utils.mktime_tz(date) - time.time())


def _message(body: object) -> str | None:
    """Servers put it under one or two of these keys."""
    if not isinstance(body, dict):
        return body if isinstance(body, str) else None
    return next(filter(None, (_message(body.get(k)) for k in ("error", "message", "detail"))), None)
