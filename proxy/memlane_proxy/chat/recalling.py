"""The second step: the user's turn, and what memory has for it. This is where memory fails open."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory import Message, Recall, Scope, Turn, hosting, support
from memlane_proxy.chat.blocks import Enricher, Enrichment, TokenLimits
from memlane_proxy.chat.reading import ChatRequest
from memlane_proxy.chat.replay import BlockKeys
from memlane_proxy.chat.status import RECEIPT, MemoryStatus, Paused
from memlane_proxy.chat.turns import LocatedTurn, is_held_out, last_words, locate, tool_results
from memlane_proxy.chat.windowing import Uncut, Windowing
from memlane_proxy.http.errors import Skip
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services
from memlane_proxy.telemetry.observer import Windowed

log = logging.getLogger("memlane")


@dataclass(frozen=True)
class Recalled:
    status: MemoryStatus
    located: LocatedTurn | None = None
    enrichment: Enrichment | None = None
    held_out: bool = False
    only_watched: bool = False
    """In shadow mode, the blocks are not sent."""
    ticket: int | None = None
    """None if memory has no part in this request."""
    windowed: Windowed | None = None

    @property
    def new(self) -> Recall:
        """The block for this turn."""
        return self.enrichment.recalled if self.enrichment else Recall()


async def recall(services: Services, request: ChatRequest) -> Recalled:
    is_off = request.preferences.mode == "off"
    if request.compacts and not is_off:
        return Recalled(MemoryStatus.skipped("background-call"))
    if request.scope is None:
        return Recalled(MemoryStatus() if is_off else MemoryStatus.skipped(request.no_scope))
    try:
        if is_off or request.preferences.mode == "read":
            await _note_unstored(services, request, request.scope, only_read=not is_off)
        if not is_off:
            recalled = await _unless_paused(services, request, request.scope)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        recalled = Recalled(MemoryStatus.skipped(str(error) if isinstance(error, Skip) else "error"))
        if not isinstance(error, Skip) and support.should_log("enrich"):
            log.warning("A chat went on without memory: %s", support.describe(error))
    if is_off:
        return Recalled(MemoryStatus())
    if (ticket := recalled.new.ticket) is None:
        tickets = services.memory.chat_log.tickets
        ticket = tickets.last if request.counts or request.caller.unverified else await tickets.take()
    return replace(recalled, ticket=ticket)


def issue_receipt(services: Services, request: ChatRequest, recalled: Recalled) -> dict[str, str]:
    """The header that names it, if there is one."""
    if not request.scope or recalled.ticket is None or request.counts or request.caller.unverified:
        return {}
    chat_log, compared = services.memory.chat_log, recalled.located and request.preferences.mode in ("on", "read")
    receipt = hosting.Receipt(
        id=request.call.id,
        at=chat_log.now(),
        status=str(recalled.status),
        arm="held-out" if recalled.held_out else "memory" if compared else "other",
        tokens=recalled.new.tokens,
        milliseconds=1000 * (time.time() - request.started),
        timings={part: round(milliseconds, 1) for part, milliseconds in recalled.new.timings.items()},
        reasons=recalled.new.reasons,
        tokens_received=recalled.windowed.received if recalled.windowed else None,
        tokens_sent=recalled.windowed.sent if recalled.windowed else None,
        **vars(request.scope),
    )
    chat_log.keep_receipt(receipt, recalled.ticket)
    return {RECEIPT: receipt.id}


async def _unless_paused(services: Services, request: ChatRequest, scope: Scope) -> Recalled:
    try:
        return await _recall(services, request, scope)
    except Paused:
        await _note_unstored(services, request, scope, only_read=False)
        raise


async def _note_unstored(services: Services, request: ChatRequest, scope: Scope, *, only_read: bool) -> None:
    """Or a window would store the turn later, when it comes again as history."""
    if (entries := request.body.entries) and not request.counts:
        said = await support.run_by_size(request.body.size, partial(last_words, entries, services.front_ends))
        services.memory.chat_log.note_unstored(scope, said, only_read=only_read)


async def _recall(services: Services, request: ChatRequest, scope: Scope) -> Recalled:
    settings, mode, held = services.settings, request.preferences.mode, shown_in(request.previous)
    if services.front_ends.is_temporary(request.preferences.conversation):
        raise Skip("temporary-chat")
    located, enrichment, windowed = await _locate(services, request, scope), None, None
    if request.caller.unverified:
        return Recalled(MemoryStatus.skipped("store-unavailable"), located)
    held_out = mode in ("on", "read") and is_held_out(scope, located, settings.holdout_share)
    if located.entries:
        block_keys = await support.run_by_size(located.size, partial(BlockKeys, scope, located))
        enricher = Enricher(services, scope, located, block_keys, mode != "write", held)
        windowing = await Windowing.of(request, enricher) if request.window and mode in ("on", "read") else None
        if windowing and not (held_out := held_out and windowing.fits_uncut):
            try:
                enrichment = await windowing.enrich()
            except Uncut as uncut:
                return Recalled(uncut.status, located, windowed=windowing.tokens(None))
            windowed = windowing.tokens(enrichment.edit)
        else:
            budget, context = request.preferences.budget, request.to.context_tokens
            enricher = replace(enricher, only_essentials=held_out)
            enrichment = await enricher.enrich(await TokenLimits.of(settings, located, budget, context))
    if (new := enrichment.recalled if enrichment else Recall()).paused:
        raise Paused
    only_watched = mode == "shadow"
    sent = enrichment if enrichment and enrichment.edit and not only_watched else None
    if not located.has_words and not sent:
        raise Skip("no-user-text")
    status = MemoryStatus.of(
        "held-out" if held_out else mode, new, replayed=bool(held.tokens or (sent and sent.shown.tokens))
    )
    if enrichment and not enrichment.in_time:
        status = status.degraded("recall", "overloaded")
    status = await _with_warnings(services, request, scope, status)
    return Recalled(status, located, enrichment, held_out, only_watched, windowed=windowed)


async def _with_warnings(services: Services, request: ChatRequest, scope: Scope, status: MemoryStatus) -> MemoryStatus:
    if request.preferences.is_denied:
        status = status.degraded("shared", "denied")
    if request.window and request.body.is_chained:
        status = status.degraded("window", "history-at-provider")
    named = request.preferences.policy
    if named and (await services.memory.admin.policies.for_chat(scope.tenant, named))[0] != named:
        status = status.degraded("policy", "unknown")
    if services.memory.stalled and request.preferences.mode != "read":
        status = status.degraded("learning", "delayed")
    return status


async def _locate(services: Services, request: ChatRequest, scope: Scope) -> LocatedTurn:
    """Where the provider holds the history, the last turn is read from our store."""

    def among_entries() -> LocatedTurn:
        located = locate(request.call, body.entries, request.preferences, services.front_ends)
        turn = replace(located.turn, steered=located.turn.steered or body.steered)
        if before := body.previous_response or (body.stored_conversation and f"{body.stored_conversation} {key}"):
            turn = replace(turn, history=[*said, *turn.history], id=support.digest(before, turn.key), follows=key)
        return replace(located, turn=turn, size=body.size)

    body, key, said = request.body, request.previous.turn_key if request.previous else None, list[Message]()
    if key:
        async with asyncio.timeout(services.settings.recall_deadline):
            said = await services.memory.chat_log.said_in(scope, key)
    asked = [message.content for message in said if message.role == "user"]
    if asked and body.entries and not any(entry.role == "user" for entry in body.entries):
        conversation, policy, results = (
            request.preferences.conversation,
            request.preferences.policy,
            tool_results(body.entries),
        )
        return LocatedTurn(
            Turn(asked[0], id=key, follows=key, conversation=conversation, policy=policy, tool_results=results), (), 0
        )
    return await support.run_by_size(body.size, among_entries)
