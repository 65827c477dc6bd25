"""Memory's part in a chat: a plan before the request goes out, and a commit before the client has all of the reply.

This is where memory fails open.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory import Recall, Scope
from memlane_memory.for_proxy.chat import Limits, Plan, Transcript
from memlane_memory.for_proxy.helpers import (
    Edit,
    ProviderHistory,
    Reply,
    describe,
    run_by_size,
    should_log,
)
from memlane_proxy.chat.refusals import Refusal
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


def next_attempt(request: ChatRequest, attempts: Sequence[Attempt], refusal: Refusal | None) -> Attempt | None:
    """Returns the attempt that follows a refusal of the last one, or None if the client is to have the answer."""
    if not refusal:
        return None
    sent = [attempt.edit for attempt in attempts]
    amended = _amendments(request, attempts[-1], refusal)
    return next((attempt for attempt in amended if attempt.edit not in sent), None)


def _amendments(request: ChatRequest, refused: Attempt, refusal: Refusal) -> Iterator[Attempt]:
    """Yields what may mend a refused attempt, the most promising first. The last is the client's own request."""
    plan = refused.plan
    entries = request.body.entries
    if entries and request.body.thinks and refusal.is_of_thinking:
        all_messages = range(entries[-1].place + 1)
        edit = replace(refused.edit or Edit(), unthink=all_messages)
        yield Attempt(refused.status, plan and plan.without_thinking(), edit)

    if not plan or not plan.edit:
        return
    status = MemoryStatus.skipped("context-too-long" if refusal.is_too_long else "provider-refused")
    if plan.shown.tokens:
        bare = plan.for_retry()
        yield Attempt(status, bare, bare.edit)
    # What is left of the edit only shortens the request.
    if not refusal.is_too_long:
        yield Attempt(status, plan.unchanged())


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
        extractor = services.extractors.for_request(request.body.names.get("model"), request.caller, request.call)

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
