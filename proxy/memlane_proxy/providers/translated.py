"""Requests to providers that speak another API than the caller, through litellm."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from memlane_proxy.http import sse
from memlane_proxy.http.body import dump
from memlane_proxy.http.call import Headers
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.library import litellm
from memlane_proxy.providers.routing import Destination
from memlane_proxy.providers.shapes import Shapes
from memlane_proxy.wire.base import Json, WireFormat

_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_LONGEST_MESSAGE = 1000


class Translated:
    status = 200

    def __init__(self, result: Any, wire: WireFormat, to: Destination, timeout: float) -> None:
        self._result, self._wire, self._to, self._timeout = result, wire, to, timeout
        self.streamed, self.exhausted = hasattr(result, "__aiter__"), False
        self._first, self._shapes = b"", Shapes()
        self.headers: Headers = [(b"content-type", b"text/event-stream" if self.streamed else b"application/json")]
        self._events = aiter(result) if self.streamed else result

    async def read(self) -> bytes:
        return dump(self._shapes.plain(self._result))

    async def begin(self) -> None:
        """Some providers are called only when their stream is first read, and a refusal must keep its status."""
        self._first = await self.read_some() if self.streamed else b""

    async def read_some(self) -> bytes:
        if first := self._first:
            self._first = b""
            return first
        with failures(self._to):
            async with asyncio.timeout(self._timeout):
                event = await anext(self._events, None)
        if event is None:
            self.exhausted = True
            # litellm makes up a finish reason for a stream that was cut, so the one that it received is asked for.
            finished = any(
                getattr(self._result, f"{kind}_finish_reason", True) for kind in ("received", "intermittent")
            )
            if self._wire.name == "chat" and not finished:
                raise ApiError(502, "upstream_broke", "The upstream's stream ended before its reply was complete.")
            return b"data: [DONE]\n\n" if self._wire.name == "chat" else b""
        if isinstance(event, bytes):
            return event
        data = self._shapes.plain(event)
        return sse.encode(data, None if self._wire.name == "chat" else data.get("type"))

    async def close(self) -> None:
        for stream in (self._events, self._result) if self.streamed else ():
            with suppress(Exception):
                await stream.aclose()


@asynccontextmanager
async def request(wire: WireFormat, given: Json, to: Destination, timeout: float) -> AsyncIterator[Translated]:
    library = litellm()
    call = {
        "chat": library.acompletion,
        "responses": library.aresponses,
        "messages": library.anthropic.messages.acreate,
    }
    with failures(to):
        result = await call[wire.name](**given | {"timeout": timeout} | to.litellm_arguments)
    answer = Translated(result, wire, to, timeout)
    try:
        await answer.begin()
        yield answer
    finally:
        await answer.close()


@contextmanager
def failures(to: Destination) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, litellm().Timeout):
        raise ApiError(504, "upstream_timeout", "The upstream did not answer in time.") from None
    except litellm().APIConnectionError:
        raise ApiError(502, "upstream_unreachable", f"Memlane cannot get an answer from {to.provider}.") from None
    except Exception as error:  # noqa: BLE001 - Each provider in litellm raises errors of its own.
        status = getattr(error, "status_code", 400 if isinstance(error, TypeError | ValueError | KeyError) else 502)
        message = str(getattr(error, "message", error)).partition("Traceback")[0]
        for secret in (to.key, *to.options.values()):
            message = message.replace(secret, "…") if isinstance(secret, str) and len(secret) > 8 else message
        too_long = isinstance(error, litellm().ContextWindowExceededError)
        converted = ApiError(
            status if isinstance(status, int) and 400 <= status < 600 else 502,
            "context_length_exceeded" if too_long else "provider_error",
            message[:_LONGEST_MESSAGE],
        )
        headers = getattr(error, "litellm_response_headers", None) or getattr(error, "headers", None) or {}
        converted.headers = {
            name.lower(): str(value) for name, value in headers.items() if name.lower() in _RETRY_HEADERS
        }
        raise converted from None
