"""Whether two URLs lead to one server, which would agree with itself whatever is wrong with it."""

import ipaddress
import socket
from contextlib import suppress

import httpx

from ..._model.requests import Refusal, Request
from ..._model.scenario import Submit
from ._server import Server


def are_one(reference: Server, candidate: Server) -> bool:
    if reference.weights != candidate.weights:
        return False
    return _have_one_address(reference.url, candidate.url) or _count_alike(reference, candidate)


def _have_one_address(*urls: str) -> bool:
    one, other = map(httpx.URL, urls)
    # A proxy may serve several names at one address.
    if not (_is_an_address(one.host) or _is_an_address(other.host)):
        return False
    if any("." in url.host and not _is_an_address(url.host) for url in (one, other)):
        return False
    same_place = (one.scheme, one.port, one.path) == (other.scheme, other.port, other.path)
    return same_place and bool(_addresses(one.host) & _addresses(other.host))


def _is_an_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return host == "localhost"


def _addresses(host: str) -> set[object]:
    with suppress(OSError):
        found = socket.getaddrinfo("localhost" if host in ("0.0.0.0", "::") else host, None)
        return {address[0] for *_, address in found}
    return set()


def _count_alike(reference: Server, candidate: Server) -> bool:
    """A request to the one shows in the other's counters."""
    before, [prompt] = reference.activity(), candidate.tokenize(["a"])
    if not before or not prompt or isinstance(prompt, Refusal):
        return False
    candidate.run((Submit(Request(prompt=prompt, max_tokens=1)),))
    return before != reference.activity() == candidate.activity()
