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
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.base import Reply

log = logging.getLogger("memlane")


async def remember(services: Services, request: ChatRequest, sent: Injection, reply: Reply) -> None:
    scope, recalled, memory = request.scope, sent.recalled, services.memory
    if request.counts:
        return
    if reply.stored_ids and request.relayed:
        await _record_owner(services, request, sent, reply)
    if scope and recalled.located and reply.whole:
        if recalled.enrichment and not recalled.only_watched:
            await recalled.enrichment.keep(memory, scope, reply, has_tools=request.body.has_tools)
        if (
            request.preferences.mode != "read"
            and recalled.located.has_words
            and not recalled.located.is_over
            and await _is_verified(services, request)
        ):
            await _learn(services, request, scope, recalled.located, sent, reply)
    if scope and not memory.stalled and not request.caller.unverified and (memory.chat_log.shared or reply.thinks):
        # Thinking is bound to its block, and the next request may reach another replica at once.
        with suppress(TimeoutError):
            async with asyncio.timeout(services.settings.recall_deadline):
                await asyncio.shield(memory.chat_log.flush_of(scope))


async def _record_owner(services: Services, request: ChatRequest, sent: Injection, reply: Reply) -> None:
    located, user = sent.recalled.located, request.scope.user if request.scope else None
    key = await support.run_by_size(located.size, lambda: located.turn.key) if located else None
    model, shown = str(request.body.names.get("model")), shown_in(request.previous) + sent.shown
    await services.ownership.record(request.caller, user, reply.stored_ids, model, key, shown)


async def _is_verified(services: Services, request: ChatRequest) -> bool:
    """The store may have come back while the reply was written."""
    try:
        return not request.caller.unverified or not (await services.access.identify(request.call)).unverified
    except ApiError:
        return False


async def _learn(
    services: Services, request: ChatRequest, scope: Scope, located: LocatedTurn, sent: Injection, reply: Reply
) -> None:
    # A tool step stores the user's words, in case the loop never ends in a reply.
    text = "" if reply.calls else located.prefill + reply.text
    model = services.extractors.for_request(request.body.names.get("model"), request.caller)
    shown, patience = replace(sent.shown, ticket=sent.recalled.ticket), services.settings.recall_deadline
    try:
        await services.memory.remember(scope, located.turn, text, recalled=shown, model=model, patience=patience)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        how = "delayed" if isinstance(error, TimeoutError) else "error"
        request.call.reply_headers |= sent.recalled.status.degraded("learning", how).headers
        if support.should_log("remember"):
            log.warning("A reply went out before its exchange was stored: %s", support.describe(error))
