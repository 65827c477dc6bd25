"""Memory's part in a chat: a plan before the request goes out, and a commit before the client has all of the reply.

This is where memory fails open.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory import Recall, Scope
from memlane_memory.for_proxy.chat import Limits, Plan, Transcript
from memlane_memory.for_proxy.helpers import (
    SMALL,
    Edit,
    Entry,
    Pattern,
    ProviderHistory,
    Reply,
    describe,
    run_by_size,
    should_log,
)
from memlane_proxy.chat.request import ChatRequest
from memlane_proxy.chat.status import MemoryStatus
from memlane_proxy.chat.turns import transcript_of
from memlane_proxy.http.errors import ApiError, Skip
from memlane_proxy.providers.ownership import latest_in, shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.outline import sizes_of

log = logging.getLogger("memlane")

_READ_WHEN_OFF = 100
"""The messages at the end of a request that can belong to its turn."""
_TOO_LONG = Pattern(r"(?i)context.{0,20}(length|window|size)|too (long|large|many tokens)|exceeds the maximum")
_UNBOUND_THINKING = Pattern(r"(?i)thinking.{0,200}(signature|bound|modified)|signature.{0,200}thinking")


@dataclass(frozen=True)
class Attempt:
    """One sending of a request: what memory has changed in it, and what the client is told of that."""

    status: MemoryStatus
    plan: Plan | None = None
    """None if memory has no part in the request."""
    edit: Edit | None = None

    @property
    def recalled(self) -> Recall:
        return self.plan.reported if self.plan else Recall()

    def amended(self, entries: Sequence[Entry] | None, answer: bytes) -> "Attempt | None":
        """Returns a second attempt, if the provider's refusal is of something that memory did."""
        refusal = answer[:SMALL].decode(errors="replace")
        if self.plan and self.plan.shown.tokens and _TOO_LONG.search(refusal):
            plan = self.plan.without_blocks()
            return Attempt(MemoryStatus.skipped("context-too-long"), plan, plan.edit)
        if entries and _UNBOUND_THINKING.search(refusal) and any(entry.thinks for entry in entries):
            all_messages = range(entries[-1].place + 1)
            edit = replace(self.edit or Edit(), unthink=all_messages)
            return replace(self, edit=edit)
        return None


async def prepare(services: Services, request: ChatRequest) -> Attempt:
    """Returns the first attempt at a request. If memory fails or has no part in it, the request goes unchanged."""
    is_off = request.preferences.mode == "off"
    try:
        if request.compacts:
            raise Skip("background-call")
        if request.scope is None:
            raise Skip(request.no_scope)
        plan = await _plan(services, request, request.scope)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        if not isinstance(error, Skip) and should_log("enrich"):
            log.warning("A chat went on without memory: %s", describe(error))
        reason = str(error) if isinstance(error, Skip) else "error"
        return Attempt(MemoryStatus() if is_off else MemoryStatus.skipped(reason))

    status = MemoryStatus() if is_off else _status(services, request, plan)
    return Attempt(status, plan, plan.edit)


async def commit(services: Services, request: ChatRequest, attempt: Attempt, reply: Reply) -> None:
    if request.counts:
        return
    if reply.stored_ids and request.relayed:
        await _record_owner(services, request, attempt.plan, reply)
    if not attempt.plan:
        return

    try:
        may_learn = await _is_verified(services, request)
        await services.memory.commit(attempt.plan, reply, may_learn=may_learn)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        how = "delayed" if isinstance(error, TimeoutError) else "error"
        request.call.reply_headers |= attempt.status.degraded("learning", how).headers
        if should_log("remember"):
            log.warning("A reply went out before its exchange was stored: %s", describe(error))


async def _plan(services: Services, request: ChatRequest, scope: Scope) -> Plan:
    mode = request.preferences.mode
    if services.front_ends.is_temporary(request.preferences.conversation):
        raise Skip("temporary-chat")
    transcript = await _transcript(services, request)
    if mode == "off":
        return await services.memory.prepare(scope, transcript, Limits(mode="off", only_counts=request.counts))

    sizes = None
    if request.window and mode in ("on", "read"):
        sizes = await services.parsing.run(partial(sizes_of, request.wire), request.raw)
    extractor = None
    if mode != "read":
        extractor = services.extractors.for_request(request.body.names.get("model"), request.caller)

    limits = Limits(
        mode=mode,
        budget=request.preferences.budget,
        context_tokens=request.to.context_tokens,
        window=request.window,
        sizes=sizes,
        holdout_share=services.settings.holdout_share,
        extractor=extractor,
        granted=request.caller.granted,
        only_counts=request.counts,
        reads_store=not request.caller.unverified,
        runs_in_background=request.body.runs_in_background,
    )
    return await services.memory.prepare(scope, transcript, limits)


async def _transcript(services: Services, request: ChatRequest) -> Transcript:
    body = request.body
    if request.preferences.mode == "off" and body.entries:
        body = replace(body, entries=body.entries[-_READ_WHEN_OFF:])

    at_provider = None
    if body.is_chained:
        last_key = request.previous.turn_key if request.previous else None
        name = body.previous_response or f"{body.stored_conversation} {last_key}"
        at_provider = ProviderHistory(name, last_key, shown_in(request.previous))

    read = partial(transcript_of, request.call, body, request.preferences, services.front_ends, at_provider)
    return await run_by_size(body.size, read)


def _status(services: Services, request: ChatRequest, plan: Plan) -> MemoryStatus:
    if plan.skipped:
        return replace(MemoryStatus.skipped(plan.skipped), failed=plan.failed)

    mode = request.preferences.mode
    has_earlier_blocks = bool(shown_in(request.previous).tokens or plan.shown.tokens)
    status = MemoryStatus.of("held-out" if plan.is_held_out else mode, plan.reported, replayed=has_earlier_blocks)

    if request.preferences.is_denied:
        status = status.degraded("shared", "denied")
    for part, how in plan.failed.items():
        status = status.degraded(part, how)
    if services.memory.stalled and mode != "read":
        status = status.degraded("learning", "delayed")
    return status


async def _record_owner(services: Services, request: ChatRequest, plan: Plan | None, reply: Reply) -> None:
    """Notes whose response the provider has stored, and what memory has added to its chain."""
    user = request.scope.user if request.scope else None
    turn_key = None
    shown = shown_in(request.previous)
    if plan and plan.is_planned:
        transcript = plan.transcript
        turn_key = await run_by_size(transcript.size, lambda: transcript.key)
        shown += plan.shown

    ids = list(reply.stored_ids)
    if reply.whole or request.body.runs_in_background:
        latest_id = latest_in(request.body, request.caller, user)
        if latest_id:
            ids.append(latest_id)

    model = str(request.body.names.get("model"))
    await services.ownership.record(request.caller, user, ids, model, turn_key, shown)


async def _is_verified(services: Services, request: ChatRequest) -> bool:
    """Returns whether the caller's key has been checked. The store may have come back while the reply was written."""
    if not request.caller.unverified:
        return True
    try:
        caller = await services.access.identify(request.call)
    except ApiError:
        return False
    return not caller.unverified
