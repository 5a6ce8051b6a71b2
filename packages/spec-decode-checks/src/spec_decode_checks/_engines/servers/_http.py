"""HTTP with time-outs and bounded retries."""

import itertools
import json
import random
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import httpx
import msgspec
from httpx_sse import EventSource, SSEError

from ..._model.errors import EngineCrash, Unavailable, UsageError
from ..._model.requests import Refusal
from ..._model.workload import scaled_timeout
from ..._secrets import Secrets
from ..answers import MalformedAnswer
from ._errors import Busy, Errors, Failed, retry_after

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_PAUSES = (0.5, 2.0, 8.0)
# For a server that is busy, serves none of our requests and does not say how long that will last.
_SECONDS_IN_VAIN = 30.0
_SHOWN_CHARACTERS = 500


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
        self,
        url: str,
        api_key: str | None,
        timeout: float,
        concurrency: int,
        secrets: Secrets,
        dropped: list[str],
    ) -> None:
        self.url = public_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("the API key holds a control or non-ASCII character: copy it again")
        self.concurrency = concurrency
        self.secrets = secrets
        self.errors = Errors()
        self._timeout, self._dropped = timeout, dropped
        self._last_served = -float("inf")
        self._in_flight: set[object] = set()
        self._client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            # A server may close a used connection at any time, which would count as a drop.
            limits=httpx.Limits(max_connections=concurrency, max_keepalive_connections=0),
        )

    def each(
        self, call: Callable[[_Item], _Result], items: Sequence[_Item], at_once: int | None = None
    ) -> list[_Result]:
        threads = min(self.concurrency, len(items), at_once or len(items))
        # Daemon threads, unlike an executor's, do not hold up Ctrl-C until a hung server answers.
        with ThreadPool(max(threads, 1)) as pool:
            return list(pool.imap(call, items))

    def get(self, path: str, shape: type[_Result]) -> _Result:
        return _parsed(path, self.text(path), shape)

    def text(self, path: str) -> str:
        answer = self.patiently(lambda: self._whole("GET", path, None))
        if isinstance(answer, Refusal):
            raise MalformedAnswer(answer.reason)
        return answer.text

    def peek(self, path: str) -> str:
        """One try at a page that the server may not have. Empty if it fails."""
        with suppress(httpx.HTTPError):
            return self._client.get(path, timeout=min(self._timeout, 10)).raise_for_status().text
        return ""

    def post(self, path: str, body: dict[str, Any], shape: type[_Result]) -> _Result | Refusal:
        answer = self.patiently(lambda: self._whole("POST", path, body))
        return answer if isinstance(answer, Refusal) else _parsed(path, answer.content, shape)

    def events(
        self, path: str, body: dict[str, Any], shape: type[_Result]
    ) -> Generator[_Result | Refusal]:
        """Post, and read the answer as a stream. Closing it hangs up. Read it `patiently`."""
        with self._exchange("POST", path, body, stream=True) as response:
            if not response.is_success:
                yield self._refusal(response)
                return
            try:
                for event in EventSource(response).iter_sse():
                    if event.data in ("[DONE]", ""):
                        continue
                    # A stream has begun with status 200, so its errors come as events.
                    if failed := Failed.in_event(_parsed(path, event.data, dict)):
                        yield self.refusal(failed)
                        return
                    yield _parsed(path, event.data, shape)
            except SSEError as error:
                raise MalformedAnswer(f"the answer is no stream: {error}") from None

    def patiently(self, call: Callable[[], _Result]) -> _Result:
        """Ask a busy server again for as long as it gets on with our other requests."""
        start, pauses = time.monotonic(), itertools.chain(_PAUSES, itertools.repeat(_PAUSES[-1]))
        while True:
            try:
                return call()
            except Busy as busy:
                # Not all at the same moment.
                pause = max(busy.seconds or 0, next(pauses) * random.uniform(0.5, 1))
                is_under_way = busy.seconds is not None or self._in_flight
                limit = self._timeout if is_under_way else min(self._timeout, _SECONDS_IN_VAIN)
                if (waited := time.monotonic() - max(start, self._last_served)) + pause > limit:
                    raise Unavailable(
                        f"{self.url} is still busy after {waited:.0f} s ({busy.reason}): wait "
                        "until it is ready, lower --concurrency or raise --timeout"
                    ) from None
            time.sleep(pause)

    def refusal(self, failed: Failed, seconds: float | None = None) -> Refusal:
        """Raise if the error is no refusal."""
        # Masked first, since the start of a key is not recognised.
        shown = self.secrets.mask(failed.message)[:_SHOWN_CHARACTERS]
        shown = shown.encode(errors="replace").decode()
        match self.errors.meaning(failed):
            case "refused":
                return Refusal(shown)
            case "busy":
                raise Busy(f"{failed.status}: {shown}", seconds)
            case "loading":
                raise Busy(f"{failed.status}: {shown}", seconds or 0)
            case "forbidden":
                remedy = "set VLLM_API_KEY or pass --api-key"
                raise Unavailable(f"{self.url} refused the API key: {remedy}")
            case "crashed":
                raise EngineCrash(f"{self.url} answered {failed.status}: {shown}")
        raise MalformedAnswer(f"status {failed.status}: {shown}")

    def close(self) -> None:
        self._client.close()

    def _whole(
        self, method: str, path: str, body: dict[str, Any] | None
    ) -> httpx.Response | Refusal:
        with self._exchange(method, path, body, stream=False) as response:
            return response if response.is_success else self._refusal(response)

    def _refusal(self, response: httpx.Response) -> Refusal:
        response.read()
        failed = Failed.in_body(response.status_code, response.text)
        if failed.status == httpx.codes.BAD_GATEWAY:
            self._dropped.append("a proxy answered 502")
        return self.refusal(failed, retry_after(response.headers))

    @contextmanager
    def _exchange(
        self, method: str, path: str, body: dict[str, Any] | None, stream: bool
    ) -> Iterator[httpx.Response]:
        seconds = scaled_timeout(self._timeout, *_lengths(body or {}))
        timeout = httpx.Timeout(seconds, connect=10)
        request = self._client.build_request(method, path, json=body, timeout=timeout)
        self._in_flight.add(request)
        try:
            with closing(self._connected(request, seconds, stream)) as response:
                yield response
            if response.is_success:
                self._last_served = time.monotonic()
        except httpx.ReadTimeout:
            if time.monotonic() - self._last_served < seconds / 2:
                raise Busy("it is in a queue") from None
            raise EngineCrash(f"{self.url} gave no answer in {seconds:g} s") from None
        except httpx.DecodingError as error:
            raise MalformedAnswer(f"the answer cannot be unpacked: {error}") from None
        except httpx.TransportError as error:
            raise EngineCrash(f"the stream from {self.url} broke off: {error}") from None
        finally:
            self._in_flight.discard(request)

    def _connected(self, request: httpx.Request, seconds: float, stream: bool) -> httpx.Response:
        pauses = iter(_PAUSES)
        while True:
            deadline = time.monotonic() + seconds
            try:
                with ExitStack() as on_failure:
                    response = self._client.send(request, stream=True)
                    on_failure.callback(response.close)
                    response.stream = _Until(deadline, response.stream)
                    if not stream:
                        response.read()
                    on_failure.pop_all()
                    return response
            except httpx.ReadTimeout:
                raise
            except httpx.TransportError as error:
                if (pause := next(pauses, None)) is None:
                    raise EngineCrash(f"cannot reach {self.url}: {error}") from None
                self._dropped.append(str(error) or type(error).__name__)
            time.sleep(pause)


class _Until(httpx.SyncByteStream):
    """httpx's own time-out starts again with each byte, and so with each keep-alive ping."""

    def __init__(self, deadline: float, body: Any) -> None:
        self._deadline, self._body = deadline, body

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._body:
            if time.monotonic() > self._deadline:
                raise httpx.ReadTimeout("the answer has no end")
            yield chunk

    def close(self) -> None:
        self._body.close()


def _lengths(body: dict[str, Any]) -> tuple[int, int]:
    """Of the prompt and the output, in any server's words."""
    fields = body | body.get("sampling_params", {})
    output = fields.get("max_tokens") or fields.get("max_new_tokens")
    return len(fields.get("prompt") or fields.get("input_ids") or ()), output or 0


def _parsed(path: str, content: bytes | str, shape: type[_Result]) -> _Result:
    try:
        # Python's parser also reads the NaN and -Infinity that some servers write.
        return msgspec.convert(json.loads(content, object_hook=_slim), shape, str_keys=True)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise MalformedAnswer(f"the answer to {path} is bad: {error}") from None


def _slim(fields: dict[str, Any]) -> Any:
    """A long prompt's logprobs have a million entries, and only their numbers are of use."""
    return fields["logprob"] if "decoded_token" in fields and "logprob" in fields else fields
