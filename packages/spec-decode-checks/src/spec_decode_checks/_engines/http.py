"""HTTP with time-outs and bounded retries, and what each kind of failure means."""

import time
from typing import Any

import httpx

from .._engine import Refusal
from .._errors import EngineCrash, UsageError

_PAUSES = (0.5, 2.0, 8.0)
# Never 500: a retry would hide the crash that is being looked for.
_BUSY = (429, 502, 503, 504)


def public_url(url: str) -> str:
    """The server's root, without credentials, fit for a report."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UsageError(f"{url!r} is no URL ({error}): give http://HOST:PORT") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise UsageError(f"{url!r} is no HTTP URL: give http://HOST:PORT")
    if parsed.userinfo:
        raise UsageError(f"the URL of {parsed.host} holds credentials: pass --api-key instead")
    return str(parsed.copy_with(query=None, fragment=None)).rstrip("/").removesuffix("/v1")


class Http:
    def __init__(self, url: str, api_key: str | None, timeout: float, concurrency: int) -> None:
        self.url = public_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("the API key holds a control or non-ASCII character: copy it again")
        self._timeout = timeout
        self._client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            limits=httpx.Limits(max_connections=concurrency),
        )

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Return the JSON answer, or a Refusal."""
        response = self.send("POST", path, body)
        if response.status_code in (400, 422):
            return Refusal(_complaint(response))
        return self.json(response)

    def json(self, response: httpx.Response) -> Any:
        try:
            return response.raise_for_status().json()
        except (httpx.HTTPStatusError, ValueError):
            raise UsageError(
                f"{response.url} did not answer as vLLM does (status {response.status_code}): "
                "give the root URL of a vLLM server"
            ) from None

    def send(self, method: str, path: str, body: dict[str, Any] | None = None) -> httpx.Response:
        for pause in (*_PAUSES, None):
            try:
                response = self._client.request(method, path, json=body)
            except httpx.ReadTimeout:
                raise EngineCrash(f"{self.url} gave no answer in {self._timeout:g} s") from None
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
        if response.is_server_error:
            raise EngineCrash(f"{self.url} answered {response.status_code}: {_complaint(response)}")
        return response

    def close(self) -> None:
        self._client.close()


def _complaint(response: httpx.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return response.text[:500]
