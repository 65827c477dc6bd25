"""The last step, before the client has the reply's last byte: what is kept of the exchange."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from memlane_memory import Scope, support
from memlane_proxy.chat.injecting import Injection
from memlane_proxy.chat.reading import ChatRequest
from memlane_proxy.chat.turns import LocatedTurn
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.ownership import latest_in, shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.base import Reply

log = logging.getLogger("memlane")


async def remember(services: Services, request: ChatRequest, sent: Injection, reply: Reply) -> None:
    scope, recalled, memory = request.scope, sent.recalled, services.memory
    if request.counts:
        return
    if reply.stored_ids and request.relayed:
        await _record_owner(services, request, sent, reply)
    awaited = (
        reply.stored_ids[0] if request.body.runs_in_background and reply.stored_ids and not reply.complete else None
    )
    if scope and recalled.located and (reply.whole or awaited) and not reply.failed:
        if recalled.enrichment and reply.whole and not recalled.only_watched:
            await recalled.enrichment.keep(memory, scope, reply, has_tools=request.body.has_tools)
        if (
            request.preferences.mode != "read"
            and recalled.located.has_words
            and not recalled.located.is_over
            and await _is_verified(services, request)
        ):
            await _learn(services, request, scope, recalled.located, sent, reply, awaited)
    if scope and not memory.stalled and not request.caller.unverified and (memory.chat_log.shared or reply.thinks):
        # Thinking is bound to its block, and the next request may reach another replica at once.
        with suppress(TimeoutError):
            async with asyncio.timeout(services.settings.recall_deadline):
                await asyncio.shield(memory.chat_log.flush_of(scope))


async def _record_owner(services: Services, request: ChatRequest, sent: Injection, reply: Reply) -> None:
    located, user = sent.recalled.located, request.scope.user if request.scope else None
    key = await support.run_by_size(located.size, lambda: located.turn.key) if located else None
    model, shown = str(request.body.names.get("model")), shown_in(request.previous) + sent.shown
    latest = latest_in(request.body, request.caller, user) if reply.whole or request.body.runs_in_background else ""
    await services.ownership.record(
        request.caller, user, [*reply.stored_ids, *filter(None, [latest])], model, key, shown
    )


async def _is_verified(services: Services, request: ChatRequest) -> bool:
    """The store may have come back while the reply was written."""
    try:
        return not request.caller.unverified or not (await services.access.identify(request.call)).unverified
    except ApiError:
        return False


async def _learn(
    services: Services,
    request: ChatRequest,
    scope: Scope,
    located: LocatedTurn,
    sent: Injection,
    reply: Reply,
    awaited: str | None,
) -> None:
    # A tool step or a background response stores the user's words, in case no reply ever comes.
    text = "" if reply.calls or awaited else located.prefill + reply.text
    model = services.extractors.for_request(request.body.names.get("model"), request.caller)
    shown, patience = replace(sent.shown, ticket=sent.recalled.ticket), services.settings.recall_deadline
    try:
        await services.memory.remember(scope, located.turn, text, recalled=shown, model=model, patience=patience)
        if request.body.runs_in_background:
            await services.memory.chat_log.await_reply(scope, located.turn.key, awaited)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        how = "delayed" if isinstance(error, TimeoutError) else "error"
        request.call.reply_headers |= sent.recalled.status.degraded("learning", how).headers
        if support.should_log("remember"):
            log.warning("A reply went out before its exchange was stored: %s", support.describe(error))
