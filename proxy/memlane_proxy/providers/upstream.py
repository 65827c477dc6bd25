"""Relays requests to the provider. It decides which headers cross in each direction, and what failures become.

`Answer` is the interface of a provider's reply, whether it was relayed, translated or made by Memlane itself.
"""

import asyncio
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol
from urllib.request import getproxies

import aiohttp
from yarl import URL

from memlane_config import Settings
from memlane_proxy.http.call import Call, Headers
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.proxies import settle_proxies
from memlane_proxy.providers.address import ACCOUNT_HEADERS, api_version_of, deployment_in, deployment_path
from memlane_proxy.providers.router import Destination

VIA = f"1.1 memlane-{secrets.token_hex(6)}"
"""Marks this process's requests, so that it knows one that comes back to it."""

_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
_NOT_SENT = _HOP_BY_HOP | {
    "host", "content-length", "content-encoding", "accept-encoding", "expect", "cookie", "origin", "referer",
    "authorization", "x-api-key", "api-key", "proxy-authorization", "forwarded", "x-real-ip",
}  # fmt: skip
_NOT_SENT_PREFIXES = ("x-memory-", "x-openwebui-", "x-librechat-", "x-forwarded-")
_NOT_RELAYED = {name.encode() for name in _HOP_BY_HOP} | {
    b"content-length", b"content-encoding", b"set-cookie", b"date", b"server", b"alt-svc", b"strict-transport-security",
}  # fmt: skip
_NOT_RELAYED_PREFIXES = (b"x-memory-", b"access-control-")
_CONNECT_TIMEOUT = 15
_QUIET_TIMEOUT = 3
"""The most seconds that `quiet` waits for live chats."""
_CHUNK = 2**20
"""A body with more bytes is sent in pieces of this size, so that other requests can run between them."""


class Answer(Protocol):
    """A provider's reply. Reading it raises `ApiError` if the provider fails."""

    status: int
    headers: Headers
    streamed: bool

    @property
    def exhausted(self) -> bool: ...

    async def read(self) -> bytes:
        """Returns the whole body. It can be read again."""

    async def read_some(self) -> bytes: ...


@dataclass
class OwnAnswer:
    """JSON that Memlane gives in a provider's place."""

    data: bytes
    status: int = 200
    headers: Headers = field(default_factory=lambda: [(b"content-type", b"application/json")])
    streamed: bool = False
    exhausted: bool = True

    async def read(self) -> bytes:
        return self.data

    async def read_some(self) -> bytes:
        return b""


class Relayed:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.streamed = response.content_type == "text/event-stream"
        lowered = ((name.lower(), value) for name, value in response.raw_headers)
        self.headers: Headers = [
            (name, value)
            for name, value in lowered
            if name not in _NOT_RELAYED and not name.startswith(_NOT_RELAYED_PREFIXES)
        ]

    @property
    def exhausted(self) -> bool:
        return self._response.content.at_eof()

    async def read(self) -> bytes:
        with failures():
            return await self._response.read()

    async def read_some(self) -> bytes:
        with failures():
            return await self._response.content.readany()


class Upstream:
    def __init__(self, settings: Settings, identity_headers: frozenset[str] = frozenset()) -> None:
        settle_proxies(settings.urls)
        self._identity_headers = identity_headers
        self._timeout = settings.upstream_timeout
        self._live_chats = 0
        self._idle = asyncio.Event()
        self._idle.set()

    async def __aenter__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=min(_CONNECT_TIMEOUT, self._timeout), sock_read=self._timeout),
            # Looking for a proxy costs every request a thread, so it is done only if one is set.
            trust_env=bool(getproxies().keys() & {"http", "https"}),
            max_field_size=65536,
        )

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    @asynccontextmanager
    async def request(
        self, call: Call, to: Destination, data: bytes | AsyncIterable[bytes] | None, content: dict[str, str]
    ) -> AsyncIterator[Relayed]:
        """Sends the call on, and yields the answer. `content` holds the headers that describe `data`."""
        headers = self._headers(call, to, content)
        if isinstance(data, bytes) and len(data) > _CHUNK:
            headers["content-length"] = str(len(data))
            data = _in_chunks(data)
        url = _url(call, to)

        with failures():
            response = await self.session.request(
                call.method, url, data=data, headers=headers, allow_redirects=False, skip_auto_headers=["content-type"]
            )
        try:
            yield Relayed(response)
        finally:
            response.release()

    def _headers(self, call: Call, to: Destination, content: dict[str, str]) -> dict[str, str]:
        headers = {}
        for name, value in call.headers.items():
            if name in _NOT_SENT or name in self._identity_headers or name.startswith(_NOT_SENT_PREFIXES):
                continue
            if to.shared and name in ACCOUNT_HEADERS:
                continue
            headers[name] = value.encode("latin-1").decode(errors="replace")

        earlier_hops = headers.get("via")
        headers |= content
        headers["via"] = f"{earlier_hops}, {VIA}" if earlier_hops else VIA
        headers |= _credentials(call, to)
        if to.azure_key:
            headers["api-key"] = to.azure_key
        return headers

    @contextmanager
    def live_chat(self) -> Iterator[None]:
        self._live_chats += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._live_chats -= 1
            if not self._live_chats:
                self._idle.set()

    async def quiet(self) -> None:
        """Waits a little for live chats to end. A busy server is never quiet, and must still learn."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), _QUIET_TIMEOUT)


@contextmanager
def failures() -> Iterator[None]:
    """Converts aiohttp's errors and timeouts to an ApiError."""
    try:
        yield
    except TimeoutError:
        raise ApiError(504, "upstream_timeout", "The upstream did not answer in time.") from None
    except aiohttp.ClientConnectorError as error:
        reason = error.os_error.strerror or type(error).__name__
        raise ApiError(502, "upstream_unreachable", f"Memlane cannot reach its upstream: {reason}.") from None
    except aiohttp.ClientError:
        raise ApiError(502, "upstream_broke", "The upstream broke off before its reply was complete.") from None


async def _in_chunks(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), _CHUNK):
        yield data[start : start + _CHUNK]
        await asyncio.sleep(0)


def _url(call: Call, to: Destination) -> URL:
    base = str(to.url)
    if to.provider == "anthropic":
        base = base.removesuffix("/v1") + "/v1"

    url = base + call.path.removeprefix("/v1")
    if to.model and deployment_in(call.path):  # A route may have another name for it.
        url = f"{base}{deployment_path(to.model)}/chat/completions"
    query = call.scope["query_string"].decode("latin-1")
    if query:
        url += f"?{query}"
    return URL(url, encoded=True)


def _credentials(call: Call, to: Destination) -> dict[str, str]:
    """Returns the headers that carry the provider's key."""
    if not to.key:
        return {}
    bearer = {"authorization": f"Bearer {to.key}"}
    anthropic = {"x-api-key": to.key}

    if not to.shared:
        # A caller's key goes in the header in which it came.
        return bearer if "authorization" in call.headers else anthropic
    if to.provider == "anthropic":
        return anthropic
    if call.speaks_anthropic:
        # Servers differ in where they want the key for Messages.
        return bearer | anthropic
    if api_version_of(call):
        return bearer | {"api-key": to.key}
    return bearer
