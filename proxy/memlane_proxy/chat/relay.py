"""Passes a reply on with its bytes unchanged, and reads it on the way."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from memlane_memory import support
from memlane_memory.support import Reply
from memlane_proxy.http.body import loads_or_none
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.sse import EventReader, ServerEvent
from memlane_proxy.providers.answer import Answer
from memlane_proxy.wire.base import WireFormat

OnReply: TypeAlias = Callable[[Reply], Awaitable[None]]
"""Called when a reply has ended, before the client has its last byte; and as soon as a stream has named its id."""

_LARGEST_EVENT = 64 * 2**20


async def relay(call: Call, answer: Answer, wire: WireFormat, on_reply: OnReply) -> None:
    if answer.status == 200 and answer.streamed:
        await call.start(200, answer.headers)
        try:
            await _relay_events(call, answer, wire, on_reply)
        except ApiError as error:
            # A cut stream looks complete to the SDKs, so the break is reported, and no ending is invented.
            await call.write(wire.error_event(error), last=True)
        return
    data = await answer.read()
    if answer.status == 200:
        await on_reply(await support.run_by_size(len(data), lambda: wire.read_body(loads_or_none(data))))
    await call.respond(answer.status, answer.headers, data)


async def _relay_events(call: Call, answer: Answer, wire: WireFormat, on_reply: OnReply) -> None:
    reader, reply, ended, named = EventReader(), Reply(), False, False
    while not answer.exhausted:
        try:
            chunk = await answer.read_some()
        except ApiError:
            if ended:
                break
            raise
        passing: list[bytes] = []
        for event in reader.feed(chunk):
            # Clients hang up at the last event, so the exchange is stored before it goes out.
            last = not ended and (
                ended := await support.run_by_size(len(event.raw), partial(_read, wire, event, reply))
            )
            if last or (not named and (named := bool(reply.stored_ids))):
                await call.write(b"".join(passing))
                passing.clear()
                await on_reply(reply)
            passing.append(event.raw)
        if len(reader) > _LARGEST_EVENT:
            raise ApiError(502, "upstream_broke", "The upstream sent an event of more than 64 MB.")
        if ended and answer.exhausted:
            return await call.write(b"".join([*passing, reader.rest().raw]), last=True)
        await call.write(b"".join(passing))
    if not ended:
        wire.read_event(reader.rest().data, reply)
        if not reply.complete and not reply.failed:
            raise ApiError(502, "upstream_broke", "The upstream's stream ended before its reply was complete.")
        await on_reply(reply)
    return await call.write(reader.rest().raw, last=True)


def _read(wire: WireFormat, event: ServerEvent, reply: Reply) -> bool:
    return wire.read_event(event.data, reply)
