"""One HTTP request and its response, over plain ASGI."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeAlias

from starlette.types import Message, Receive, Scope, Send

from memlane_memory.for_proxy.helpers import run_by_size, run_in_background
from memlane_proxy.http.body import decompressed, dump, too_large
from memlane_proxy.http.errors import ApiError

Headers: TypeAlias = list[tuple[bytes, bytes]]


class ClientLeft(Exception):
    pass


class Call:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self.id = f"req_{os.urandom(10).hex()}"
        """The request's id in the log, which is also the id of its receipt."""

        self.method: str = scope["method"]
        self.path: str = scope["raw_path"].decode("latin-1")
        """The path, still percent-encoded, and without any prefix /u/<user> or /u/<user>/s/<space>."""
        self.path_user = self._take_from_path("/u/")
        self.path_space = None if self.path_user is None else self._take_from_path("/s/")
        if self.path.startswith("/openai/"):  # Azure's clients put this after their endpoint.
            self.path = "/v1/" + self.path.removeprefix("/openai/").removeprefix("v1/")

        self.headers: dict[str, str] = {}
        self.repeated: set[str] = set()
        """The headers that were sent more than once, with different values."""
        for raw_name, raw_value in scope["headers"]:
            name = raw_name.decode("latin-1")
            value = raw_value.decode("latin-1")
            if self.headers.setdefault(name, value) != value:
                self.repeated.add(name)
                self.headers[name] += f", {value}"

        self.started = False
        self.reply_headers: dict[str, str] = {}
        """Headers that are added to whatever response is sent."""

    def _take_from_path(self, prefix: str) -> str | None:
        """Takes the prefix and the segment after it off the path, and returns that segment."""
        if not self.path.startswith(prefix):
            return None
        segment, _, rest = self.path.removeprefix(prefix).partition("/")
        self.path = f"/{rest}"
        return segment

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            yield message.get("body", b"")
            if not message.get("more_body"):
                return

    async def body(self, limit: int) -> bytes:
        """Returns the whole body, decompressed. It may have at most `limit` bytes, both before and after."""
        if int(self.headers.get("content-length", 0)) > limit:
            raise too_large(limit)

        chunks = []
        size = 0
        async for chunk in self.chunks():
            chunks.append(chunk)
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
        data = await run_by_size(size, partial(b"".join, chunks))

        encoding = self.headers.get("content-encoding", "identity").strip().lower()
        if encoding == "identity":
            return data
        return await run_in_background(partial(decompressed, data, encoding, limit))

    @asynccontextmanager
    async def while_connected(self, body_read: asyncio.Event | None = None) -> AsyncIterator[None]:
        """Ends the block, and with it the upstream's request, as soon as the client leaves."""

        async def watch() -> None:
            if body_read:
                await body_read.wait()
            while (await self._receive())["type"] != "http.disconnect":
                pass
            abandon.reschedule(0)

        try:
            async with asyncio.timeout(None) as abandon:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if abandon.expired():
                raise ClientLeft from None
            raise

    async def send(self, message: Message) -> None:
        self.started = True
        await self._send(message)

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        added = [(name.encode(), value.encode()) for name, value in self.reply_headers.items()]
        await self.send({"type": "http.response.start", "status": status, "headers": [*headers, *added]})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def respond(self, status: int, headers: Headers, data: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(data))])
        await self.write(data, last=True)

    async def respond_json(self, status: int, value: object) -> None:
        await self.respond(status, [(b"content-type", b"application/json")], dump(value))

    async def respond_error(self, error: ApiError) -> None:
        self.reply_headers |= error.headers
        await self.respond_json(error.status, self.shaped(error))

    def shaped(self, error: ApiError) -> object:
        """Returns the error's body in the shape that the client's API uses."""
        return error.in_anthropic_shape() if self.speaks_anthropic else error.in_openai_shape()

    @property
    def speaks_anthropic(self) -> bool:
        return "/v1/messages" in self.path or "anthropic-version" in self.headers

    def single(self, name: str) -> str:
        """Returns a header that decides whose memory is used. Two different values are refused, and neither is used."""
        if name in self.repeated:
            raise ApiError(400, "invalid_header", f"The header {name.title()} was sent twice, with different values.")
        return self.headers.get(name, "").strip()
