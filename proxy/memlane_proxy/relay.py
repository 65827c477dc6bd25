"""Passes a reply on with its bytes unchanged, and reads it on the way."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import aiohttp

from memlane_proxy.body import loads_or_none
from memlane_proxy.call import Call
from memlane_proxy.errors import ApiError
from memlane_proxy.sse import EventReader
from memlane_proxy.upstream import failures, reply_headers
from memlane_proxy.wire.base import Reply, WireFormat

OnReply: TypeAlias = Callable[[Reply], Awaitable[None]]
"""Called with a whole, successful reply, before the client has its last byte."""

_LARGEST_EVENT = 64 * 2**20


async def relay(call: Call, response: aiohttp.ClientResponse, wire: WireFormat, on_reply: OnReply | None) -> None:
    if response.status == 200 and response.content_type == "text/event-stream":
        await call.start(200, reply_headers(response))
        try:
            await _relay_events(call, response, wire, on_reply)
        except ApiError as error:
            # A cut stream looks complete to the SDKs, so the break is reported, and no ending is invented.
            await call.write(wire.error_event(error), last=True)
        return
    with failures():
        data = await response.read()
    if response.status == 200 and on_reply:
        reply = wire.read_body(loads_or_none(data))
        if reply.complete and not reply.failed:
            await on_reply(reply)
    await call.respond(response.status, reply_headers(response), data)


async def _relay_events(
    call: Call, response: aiohttp.ClientResponse, wire: WireFormat, on_reply: OnReply | None
) -> None:
    reader, reply, ended = EventReader(), Reply(), False

    async def deliver() -> None:
        if on_reply and reply.complete and not reply.failed:
            await on_reply(reply)

    while not response.content.at_eof():
        try:
            with failures():
                chunk = await response.content.readany()
        except ApiError:
            if ended:
                break
            raise
        passing: list[bytes] = []
        for event in reader.feed(chunk):
            # Clients hang up at the last event, so the exchange is stored before it goes out.
            if not ended and (ended := wire.read_event(event.data, reply)) and on_reply:
                await call.write(b"".join(passing))
                passing.clear()
                await deliver()
            passing.append(event.raw)
        if len(reader) > _LARGEST_EVENT:
            raise ApiError(502, "upstream_broke", "The upstream sent an event of more than 64 MB.")
        if ended and response.content.at_eof():
            return await call.write(b"".join([*passing, reader.rest().raw]), last=True)
        await call.write(b"".join(passing))
    if not ended:
        wire.read_event(reader.rest().data, reply)
        if not reply.complete and not reply.failed:
            raise ApiError(502, "upstream_broke", "The upstream's stream ended before its reply was complete.")
        await deliver()
    return await call.write(reader.rest().raw, last=True)
