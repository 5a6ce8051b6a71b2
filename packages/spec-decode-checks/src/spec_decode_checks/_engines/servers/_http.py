"""HTTP with time-outs and bounded retries, and what each kind of failure means."""

import json
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import httpx
import msgspec
from httpx_sse import EventSource, SSEError

from ..._model.errors import EngineCrash, UsageError
from ..._model.options import patience
from ..._model.requests import Refusal
from ..._secrets import Secrets
from ..answers import MalformedAnswer

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_PAUSES = (0.5, 2.0, 8.0)
# Never 500: a retry would hide the crash that is being looked for.
_BUSY = (429, 502, 503, 504)
_REFUSED = (400, 413, 422, 501)
_SHOWN_CHARACTERS = 500


class _Error(msgspec.Struct):
    code: int | str | None = None


class _Event(msgspec.Struct):
    error: _Error | None = None


def public_url(url: str) -> str:
    """The server's root, without credentials, fit for a report."""
    if "@" in url:
        # Before parsing, whose errors quote parts of a password that holds a slash or a colon.
        host = url.rpartition("@")[2]
        raise UsageError(f"the URL of {host} holds credentials: pass --api-key instead")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UsageError(f"{url!r} is no URL ({error}): give http://HOST:PORT") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise UsageError(f"{url!r} is no HTTP URL: give http://HOST:PORT")
    return str(parsed.copy_with(query=None, fragment=None)).rstrip("/").removesuffix("/v1")


class Http:
    def __init__(
        self, url: str, api_key: str | None, timeout: float, concurrency: int, secrets: Secrets
    ) -> None:
        self.url = public_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("the API key holds a control or non-ASCII character: copy it again")
        self._timeout = timeout
        self.concurrency = concurrency
        self._secrets = secrets
        self._client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            limits=httpx.Limits(max_connections=concurrency),
        )

    def each(self, call: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        # Daemon threads, unlike an executor's, do not hold up Ctrl-C until a hung server answers.
        with ThreadPool(max(1, min(self.concurrency, len(items)))) as pool:
            return list(pool.imap(call, items))

    def get(self, path: str, shape: type[_Result]) -> _Result:
        return self._read(self.send("GET", path), shape)

    def post(self, path: str, body: dict[str, Any], shape: type[_Result]) -> _Result | Refusal:
        return self._answer(self.send("POST", path, body), shape)

    def events(
        self, path: str, body: dict[str, Any], shape: type[_Result]
    ) -> Generator[_Result | Refusal]:
        """Post, and read the answer as a stream. Closing it hangs up."""
        with closing(self.send("POST", path, body, stream=True)) as response:
            if not response.is_success:
                yield self._answer(response, shape)
                return
            try:
                for event in EventSource(response).iter_sse():
                    if event.data != "[DONE]":
                        yield self._event(path, event.data, shape)
            except (SSEError, httpx.DecodingError) as error:
                raise MalformedAnswer(f"the answer is no stream: {error}") from None
            except httpx.TransportError as error:
                raise EngineCrash(f"the stream from {self.url} broke off: {error}") from None

    def send(
        self, method: str, path: str, body: dict[str, Any] | None = None, stream: bool = False
    ) -> httpx.Response:
        asked = body or {}
        seconds = patience(
            self._timeout, len(asked.get("prompt", ())), asked.get("max_tokens") or 0
        )
        timeout = httpx.Timeout(seconds, connect=10)
        for pause in (*_PAUSES, None):
            try:
                request = self._client.build_request(method, path, json=body, timeout=timeout)
                response = self._client.send(request, stream=stream)
                if not response.is_success:
                    response.read()
            except httpx.ReadTimeout:
                raise EngineCrash(f"{self.url} gave no answer in {seconds:g} s") from None
            except httpx.DecodingError as error:
                raise MalformedAnswer(f"the answer cannot be unpacked: {error}") from None
            except httpx.TransportError as error:
                if pause is None:
                    raise EngineCrash(f"cannot reach {self.url}: {error}") from None
            else:
                if response.status_code not in _BUSY:
                    break
                if pause is None:
                    raise UsageError(
                        f"{self.url} still answers {response.status_code} after {len(_PAUSES)} "
                        "retries: wait until it is ready, or lower --concurrency"
                    )
            time.sleep(pause)
        if response.status_code in (401, 403):
            raise UsageError(f"{self.url} refused the API key: set VLLM_API_KEY or pass --api-key")
        if response.is_server_error and response.status_code not in _REFUSED:
            complaint = self._complaint(response.text)
            raise EngineCrash(f"{self.url} answered {response.status_code}: {complaint}")
        return response

    def close(self) -> None:
        self._client.close()

    def _answer(self, response: httpx.Response, shape: type[_Result]) -> _Result | Refusal:
        if response.status_code in _REFUSED:
            return Refusal(self._complaint(response.text))
        return self._read(response, shape)

    def _read(self, response: httpx.Response, shape: type[_Result]) -> _Result:
        if not response.is_success:
            complaint = self._complaint(response.text)
            raise MalformedAnswer(f"status {response.status_code}: {complaint}")
        return _parsed(response.url.path, response.content, shape)

    def _event(self, path: str, data: str, shape: type[_Result]) -> _Result | Refusal:
        """A stream has begun with status 200, so its errors come as events."""
        if (error := _parsed(path, data, _Event).error) is None:
            return _parsed(path, data, shape)
        if error.code in _REFUSED:
            return Refusal(self._complaint(data))
        raise EngineCrash(f"{self.url} answered {error.code}: {self._complaint(data)}")

    def _complaint(self, text: str) -> str:
        with suppress(ValueError, KeyError, TypeError):
            text = str(json.loads(text)["error"]["message"])
        # Masked first, since the start of a key is not recognised.
        return self._secrets.mask(text)[:_SHOWN_CHARACTERS].encode(errors="replace").decode()


def _parsed(path: str, content: bytes | str, shape: type[_Result]) -> _Result:
    try:
        # Python's parser also reads the NaN and -Infinity that some servers write.
        return msgspec.convert(json.loads(content, object_hook=_slim), shape, str_keys=True)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise MalformedAnswer(f"the answer to {path} is bad: {error}") from None


def _slim(fields: dict[str, Any]) -> Any:
    """A long prompt's logprobs have a million entries, and only their numbers are of use."""
    return fields["logprob"] if "decoded_token" in fields and "logprob" in fields else fields
