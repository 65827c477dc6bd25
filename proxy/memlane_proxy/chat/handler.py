"""The path of a chat request. Each step hands an immutable value to the next.

Sends a chat request to its provider.

Passes a reply on with its bytes unchanged, and reads it on the way.

A response that runs in the background has its reply only when the client asks for it again.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import TypeAlias

from memlane_memory import StoreError
from memlane_memory.for_proxy.chat import Plan
from memlane_memory.for_proxy.helpers import (
    HEAD_START,
    Edit,
    Reply,
    count_tokens,
    describe,
    run_by_size,
    run_in_background,
    should_log,
)
from memlane_memory.for_proxy.store import ResponseOwner
from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat import memory
from memlane_proxy.chat.memory import Attempt
from memlane_proxy.chat.request import ChatRequest, read
from memlane_proxy.chat.status import DROPPED, STATUS
from memlane_proxy.http.body import dump, loads_or_none, parse_object
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.sse import EventReader, ServerEvent
from memlane_proxy.providers import translation
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.providers.translation import parameters_for
from memlane_proxy.providers.upstream import Answer, OwnAnswer
from memlane_proxy.services import Services
from memlane_proxy.wire.base import WireFormat
from memlane_proxy.wire.outline import edited, with_edit
from memlane_proxy.wire.responses import Responses

_JSON = {"content-type": "application/json"}
_REFUSALS = (400, 413, 422)

OnReply: TypeAlias = Callable[[Reply], Awaitable[None]]
"""Called when a reply has ended, before the client has its last byte; and as soon as a stream has named its id."""

_LARGEST_EVENT = 64 * 2**20

log = logging.getLogger("memlane")


async def handle(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool = False) -> None:
    """Serves one chat request. One that only `counts` tokens gets its blocks, and leaves nothing behind."""
    request = await read(services, call, caller, wire, counts=counts)
    first = await memory.prepare(services, request)
    call.reply_headers |= first.status.headers | await memory.issue_receipt(services, request, first)
    try:
        async with call.while_connected(), forward(services, request, first) as (answer, sent):
            await relay(call, answer, wire, partial(memory.commit, services, request, sent))
    finally:
        services.observer.chat(call.reply_headers[STATUS], first.recalled, request.started, call.headers)
        plan = first.plan
        if plan and plan.limits.sizes and plan.tokens_sent is not None and not counts:
            services.observer.window(plan.limits.sizes.total, plan.tokens_sent)


@asynccontextmanager
async def forward(services: Services, request: ChatRequest, sent: Attempt) -> AsyncIterator[tuple[Answer, Attempt]]:
    """The answer, and what it answers. If the provider refuses what memory did to a request, it is sent once more."""
    with services.upstream.live_chat():
        async with AsyncExitStack() as stack:
            try:
                answer = await stack.enter_async_context(await _send(services, request, sent))
                again = sent.amended(request.body.entries, await answer.read()) if answer.status in _REFUSALS else None
            except ApiError as error:
                refusal = f"{error.code} {error}".encode()
                if error.status not in _REFUSALS or not (again := sent.amended(request.body.entries, refusal)):
                    raise
            if again:
                await stack.aclose()
                request.call.reply_headers |= again.status.headers
                answer = await stack.enter_async_context(await _send(services, request, again))
            yield answer, again or sent


async def _send(services: Services, request: ChatRequest, sent: Attempt) -> AbstractAsyncContextManager[Answer]:
    edit, to, wire, raw = sent.edit or Edit(), request.to, request.wire, request.raw
    if not request.relayed and request.counts:
        data = await services.parsing.run(partial(edited, wire, edit, None), raw)
        tokens = await run_in_background(lambda: count_tokens(data.decode()), HEAD_START)
        return nullcontext(OwnAnswer(dump({"input_tokens": tokens})))
    if not request.relayed and request.compacts:
        raise ApiError(400, "unsupported_route", "This model's provider cannot compact a history.")
    if not request.relayed:
        body = await run_by_size(len(raw), lambda: with_edit(wire, parse_object(raw), edit))
        given = parameters_for(wire, body, request.call.headers.get("anthropic-beta"), to)
        request.call.reply_headers |= {DROPPED: ", ".join(given.dropped)} if given.dropped else {}
        return translation.request(wire, given.passed, to, services.settings.upstream_timeout)
    model = to.model if to.model != request.body.names.get("model") else None
    data = raw
    if model or edit != Edit():
        data = await services.parsing.run(partial(edited, wire, edit, model), raw)
    return services.upstream.request(request.call, to, data, _JSON)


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
        await on_reply(await run_by_size(len(data), lambda: wire.read_body(loads_or_none(data))))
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
            last = not ended and (ended := await run_by_size(len(event.raw), partial(_read, wire, event, reply)))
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


async def poll(services: Services, call: Call, caller: Caller, response_id: str) -> None:
    owned = await services.passthrough.owner_of(call, caller, response_id)
    plan = await _awaiting(services, caller, response_id, owned) if owned else None
    if not owned or not plan:
        await services.passthrough.relay(call, caller)
        return
    to = services.router.for_model(owned.model, caller)
    async with call.while_connected(), services.upstream.request(call, to, None, {}) as answer:
        await relay(call, answer, Responses(), partial(_commit, services, caller, owned, plan))


async def _awaiting(services: Services, caller: Caller, response_id: str, owned: ResponseOwner) -> Plan | None:
    model = services.extractors.for_request(owned.model, caller)
    try:
        return await services.memory.resume(caller.tenant, response_id, shown_in(owned), model)
    except StoreError:
        return None


async def _commit(services: Services, caller: Caller, owned: ResponseOwner, plan: Plan, reply: Reply) -> None:
    if not reply.whole:
        return
    user = plan.scope.user
    await services.ownership.record(caller, user, reply.stored_ids, owned.model, owned.turn_key, shown_in(owned))
    try:
        await services.memory.commit(plan, reply)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        if should_log("remember"):
            log.warning("A reply went out before it was stored: %s", describe(error))
