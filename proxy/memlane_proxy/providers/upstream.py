"""A provider's reply, however it was obtained.

Requests to the provider: which headers cross in each direction, and what its failures become.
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
from memlane_proxy.providers.router import Destination

VIA = f"1.1 memlane-{secrets.token_hex(6)}"
"""Marks this process's requests, so that it knows one that comes back to it."""

_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
_NOT_SENT = _HOP_BY_HOP | {
    "host", "content-length", "content-encoding", "accept-encoding", "expect", "cookie", "origin", "referer",
    "authorization", "x-api-key", "api-key", "proxy-authorization", "forwarded", "x-real-ip",
}  # fmt: skip
_NOT_SENT_PREFIXES = ("x-memory-", "x-openwebui-", "x-librechat-", "x-forwarded-")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
_NOT_RELAYED = {name.encode() for name in _HOP_BY_HOP} | {
    b"content-length", b"content-encoding", b"set-cookie", b"date", b"server", b"alt-svc", b"strict-transport-security",
}  # fmt: skip
_NOT_RELAYED_PREFIXES = (b"x-memory-", b"access-control-")
_CONNECT_TIMEOUT = 15
_YIELD = 3
_CHUNK = 2**20


class Answer(Protocol):
    """Reading raises `ApiError` if the provider fails."""

    status: int
    headers: Headers
    streamed: bool

    @property
    def exhausted(self) -> bool: ...

    async def read(self) -> bytes:
        """The whole body. It can be read again."""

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
        self._response, self.status = response, response.status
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
        self._identity_headers = identity_headers
        self._timeout = settings.upstream_timeout
        self._live = 0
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
        """Send the call on. `content` holds the headers that describe `data`."""
        headers = {
            name: value.encode("latin-1").decode(errors="replace")
            for name, value in call.headers.items()
            if name not in _NOT_SENT and name not in self._identity_headers and not name.startswith(_NOT_SENT_PREFIXES)
        }
        if to.shared:
            headers = {name: value for name, value in headers.items() if name not in _ACCOUNT_HEADERS}
        headers |= content | {"via": ", ".join(filter(None, [headers.get("via"), VIA]))}
        headers |= _credentials(call, to) | ({"api-key": to.azure_key} if to.azure_key else {})
        if isinstance(data, bytes) and len(data) > _CHUNK:
            headers["content-length"], data = str(len(data)), _in_chunks(data)
        base = f"{str(to.url).removesuffix('/v1')}/v1" if to.provider == "anthropic" else str(to.url)
        query = call.scope["query_string"].decode("latin-1")
        url = URL(base + call.path.removeprefix("/v1") + (f"?{query}" if query else ""), encoded=True)
        with failures():
            response = await self.session.request(
                call.method, url, data=data, headers=headers, allow_redirects=False, skip_auto_headers=["content-type"]
            )
        try:
            yield Relayed(response)
        finally:
            response.release()

    @contextmanager
    def live_chat(self) -> Iterator[None]:
        self._live += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._live -= 1
            if not self._live:
                self._idle.set()

    async def quiet(self) -> None:
        """Wait a little for live chats to end. A busy server is never quiet, and must still learn."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), _YIELD)


@contextmanager
def failures() -> Iterator[None]:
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


def _credentials(call: Call, to: Destination) -> dict[str, str]:
    """A caller's key goes in the header in which it came. Servers differ in where they want one for Messages."""
    if not to.key:
        return {}
    bearer, anthropic = {"authorization": f"Bearer {to.key}"}, {"x-api-key": to.key}
    if not to.shared:
        return bearer if "authorization" in call.headers else anthropic
    return anthropic if to.provider == "anthropic" else bearer | anthropic if call.speaks_anthropic else bearer
