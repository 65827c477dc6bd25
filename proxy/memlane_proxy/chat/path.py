"""The path of a chat request."""

import asyncio
import logging
import time
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial

from memlane_memory import Message, Recall, Scope, Turn
from memlane_memory.errors import describe
from memlane_memory.model import digest
from memlane_memory.priority import HEAD_START, SMALL, run_by_size, run_in_background
from memlane_memory.store.provider_ids import ResponseOwner
from memlane_memory.store.receipts import Receipt
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.tokens import count_tokens
from memlane_memory.throttle import should_log
from memlane_proxy.auth.access import Caller
from memlane_proxy.auth.identity import preferences_of, scope_of
from memlane_proxy.chat import status
from memlane_proxy.chat.blocks import Enrichment, TokenLimits, enrich
from memlane_proxy.chat.relay import relay
from memlane_proxy.chat.turns import LocatedTurn, is_held_out, locate
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError, Skip
from memlane_proxy.providers import translated
from memlane_proxy.providers.answer import Answer
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.base import Reply, WireFormat
from memlane_proxy.wire.outline import Edit, Outline, edited, outline_of

log = logging.getLogger("memlane")

_JSON = {"content-type": "application/json"}
_REFUSALS = (400, 413, 422)
_TOO_LONG = Pattern(r"(?i)context.{0,20}(length|window|size)|too (long|large|many tokens)|exceeds the maximum")
_UNBOUND_THINKING = Pattern(r"(?i)thinking.{0,200}(signature|bound|modified)|signature.{0,200}thinking")


async def handle(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool = False) -> None:
    """A request that only `counts` tokens gets its blocks, and leaves nothing behind."""
    original = await call.body(services.settings.max_body_mb * 2**20)
    chat = _Chat(
        services, call, caller, wire, original, await services.parsing.run(partial(outline_of, wire), original), counts
    )
    await chat.prepare()
    try:
        async with call.while_connected():
            with services.upstream.live_chat():
                await chat.forward()
    finally:
        chat.observe()


class _Chat:
    def __init__(
        self,
        services: Services,
        call: Call,
        caller: Caller,
        wire: WireFormat,
        original: bytes,
        body: Outline,
        counts: bool,
    ) -> None:
        self._services, self._call, self._caller, self._wire, self._counts = services, call, caller, wire, counts
        self._original, self._body = original, body
        self._preferences = preferences_of(call, services.settings, services.front_ends)
        self._to = services.router.for_model(body.names.get("model"), caller)
        self._started, self._held_out = time.time(), False
        self._scope: Scope | None = None
        self._previous: ResponseOwner | None = None
        self._position: LocatedTurn | None = None
        self._enrichment: Enrichment | None = None
        self._edited: Edit | None = None
        self._ticket: int | None = None

    async def prepare(self) -> None:
        services, call, mode = self._services, self._call, self._preferences.mode
        status.report(call, "off", Recall())
        try:
            self._scope = scope_of(call, self._caller, self._body.names, services.settings, services.front_ends)
        except Skip as skip:
            if mode != "off":
                status.report_skip(call, str(skip))
        if self._wire.name == "responses":
            self._previous = await services.ownership.previous(self._caller, self._user, self._body, self._to)
        if self._scope is None or mode == "off":
            return
        try:
            await self._recall(self._scope)
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            self._position = self._enrichment = self._edited = None
            status.report_skip(call, str(error) if isinstance(error, Skip) else "error")
            if not isinstance(error, Skip) and should_log("enrich"):
                log.warning("A chat went on without memory: %s", describe(error))
        tickets = services.manager.context.tickets
        if self._ticket is None:
            self._ticket = tickets.last if self._counts or self._caller.unverified else await tickets.take()
        if not self._counts and not self._caller.unverified:
            self._issue_receipt(self._scope, self._ticket)

    def observe(self) -> None:
        call = self._call
        self._services.observer.chat(call.reply_headers[status.STATUS], self._recalled, self._started, call.headers)

    async def forward(self) -> None:
        """If the provider refuses a request because of what we did to it, it is sent once more."""
        if self._counts and not self._relayed:
            sent = await self._sent(self._edited or Edit())
            estimate = await run_in_background(lambda: count_tokens(sent.decode()), HEAD_START)
            return await self._call.respond_json(200, {"input_tokens": estimate})
        for last in (False, True):
            try:
                async with await self._request() as answer:
                    if last or answer.status not in _REFUSALS or not self._amend(await answer.read()):
                        return await relay(self._call, answer, self._wire, self._finish)
            except ApiError as error:
                if last or error.status not in _REFUSALS or not self._amend(f"{error.code} {error}".encode()):
                    raise
        return None

    @property
    def _user(self) -> str | None:
        return self._scope.user if self._scope else None

    @property
    def _recalled(self) -> Recall:
        return self._enrichment.recalled if self._enrichment else Recall()

    @property
    def _relayed(self) -> bool:
        return self._to.provider == "openai" or (self._to.provider, self._wire.name) == ("anthropic", "messages")

    async def _recall(self, scope: Scope) -> None:
        services, preferences, mode = self._services, self._preferences, self._preferences.mode
        if services.front_ends.is_temporary(preferences.conversation):
            raise Skip("temporary-chat")
        self._position = position = await self._locate(scope)
        if self._caller.unverified:
            return status.report_skip(self._call, "store-unavailable")
        recalled = Recall()
        self._held_out = mode in ("on", "read") and is_held_out(scope, position, services.settings.holdout_share)
        if position.entries:
            self._enrichment = enrichment = await enrich(
                services.memory,
                scope,
                position,
                await TokenLimits.of(services.settings, position, preferences.budget, self._to.context_tokens),
                deadline=services.settings.recall_deadline,
                recalls=mode != "write",
                held=shown_in(self._previous),
            )
            self._ticket = enrichment.recalled.ticket
            if (recalled := enrichment.recalled).paused:
                raise Skip("paused")
            self._edited = None if self._only_watches else enrichment.edit
        status.report(self._call, "held-out" if self._held_out else mode, recalled, replayed=bool(self._shown.tokens))
        if not position.turn.text.strip() and not self._edited:
            raise Skip("no-user-text")
        if services.memory.stalled and mode != "read":
            status.degrade(self._call, "learning", "delayed")
        return None

    @property
    def _only_watches(self) -> bool:
        return self._held_out or self._preferences.mode == "shadow"

    def _issue_receipt(self, scope: Scope, ticket: int) -> None:
        call, recalled, parts = self._call, self._recalled, self._services.memory.parts
        compared = self._position and self._preferences.mode in ("on", "read")
        receipt = Receipt(
            id=call.id,
            at=parts.manager.now(),
            status=call.reply_headers[status.STATUS],
            arm="held-out" if self._held_out else "memory" if compared else "other",
            tokens=recalled.tokens,
            milliseconds=1000 * (time.time() - self._started),
            timings={part: round(milliseconds, 1) for part, milliseconds in recalled.timings.items()},
            reasons=recalled.reasons,
            **vars(scope),
        )
        parts.deferred.keep_receipt(receipt, ticket)
        call.reply_headers[status.RECEIPT] = call.id

    async def _locate(self, scope: Scope) -> LocatedTurn:
        """With previous_response_id the provider holds the history, and the last turn is read from our store."""
        entries, preferences = self._body.entries, self._preferences
        key, said = self._previous.turn_key if self._previous else None, list[Message]()
        if key:
            async with asyncio.timeout(self._services.settings.recall_deadline):
                said = await self._services.memory.parts.said_in(scope, key)
        asked = [message.content for message in said if message.role == "user"]
        if asked and entries and not any(entry.role == "user" for entry in entries):
            return LocatedTurn(Turn(asked[0], id=key, follows=key, conversation=preferences.conversation), (), 0)
        return await run_by_size(self._body.size, partial(self._position_after, said, key))

    def _position_after(self, said: list[Message], key: str | None) -> LocatedTurn:
        position = locate(self._call, self._body.entries, self._preferences, self._services.front_ends)
        turn = replace(position.turn, steered=position.turn.steered or self._body.steered)
        if previous := self._body.previous_response:
            turn = replace(turn, history=[*said, *turn.history], id=digest(previous, turn.key), follows=key)
        return replace(position, turn=turn, size=self._body.size)

    @property
    def _shown(self) -> Recall:
        added = self._enrichment.shown if self._enrichment and self._edited else Recall()
        return shown_in(self._previous) + added

    async def _request(self) -> AbstractAsyncContextManager[Answer]:
        edit, to, wire = self._edited or Edit(), self._to, self._wire
        if not self._relayed:
            parse = partial(parse_object, self._original)
            body = await run_by_size(len(self._original), lambda: edit.applied_to(wire, parse()))
            return translated.request(wire, body, to, self._services.settings.upstream_timeout)
        if to.model and to.model != self._body.names.get("model"):
            edit = replace(edit, model=to.model)
        sent = self._original if edit == Edit() else await self._sent(edit)
        return self._services.upstream.request(self._call, to, sent, _JSON)

    async def _sent(self, edit: Edit) -> bytes:
        return await self._services.parsing.run(partial(edited, self._wire, edit), self._original)

    def _amend(self, answer: bytes) -> bool:
        refusal = answer[:SMALL].decode(errors="replace")
        if self._enrichment and self._edited and self._enrichment.shown.tokens and _TOO_LONG.search(refusal):
            self._enrichment = self._enrichment.emptied()
            self._edited = self._enrichment.edit
            status.report_skip(self._call, "context-too-long")
            return True
        entries = self._body.entries if _UNBOUND_THINKING.search(refusal) else None
        if entries and any(entry.thinks for entry in entries):
            self._edited = replace(self._edited or Edit(), unthink=range(entries[-1].place + 1))
            return True
        return False

    async def _finish(self, reply: Reply) -> None:
        services, position = self._services, self._position
        if self._counts:
            return
        if reply.stored_ids and self._relayed:
            model = str(self._body.names.get("model"))
            key = await run_by_size(position.size, lambda: position.turn.key) if position else None
            await services.ownership.record(self._caller, self._user, reply.stored_ids, model, key, self._shown)
        if self._scope and position and reply.whole:
            if self._enrichment and not self._only_watches:
                await self._enrichment.keep(services.memory, self._scope, reply, has_tools=self._body.has_tools)
            if self._preferences.mode != "read" and position.turn.text.strip() and await self._is_verified():
                await self._remember(self._scope, position, reply)
        reachable = not services.memory.stalled and not self._caller.unverified
        if self._scope and reachable and (services.memory.parts.shared or reply.thinks):
            # Thinking is bound to its block, and the next request may reach another replica at once.
            with suppress(TimeoutError):
                async with asyncio.timeout(services.settings.recall_deadline):
                    await asyncio.shield(services.memory.parts.deferred.flush_of(self._scope))

    async def _is_verified(self) -> bool:
        """The store may have come back while the reply was written."""
        try:
            return not self._caller.unverified or not (await self._services.access.identify(self._call)).unverified
        except ApiError:
            return False

    async def _remember(self, scope: Scope, position: LocatedTurn, reply: Reply) -> None:
        services = self._services
        # A tool step stores the user's words, in case the loop never ends in a reply.
        text = "" if reply.calls else position.prefill + reply.text
        model = services.extractors.for_request(self._body.names.get("model"), self._caller)
        shown = replace(self._enrichment.shown if self._enrichment and self._edited else Recall(), ticket=self._ticket)
        try:
            storing = services.memory.remember(scope, position.turn, text, recalled=shown, model=model)
            await services.manager.spool.wait_for(storing, services.settings.recall_deadline)
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            status.degrade(self._call, "learning", "delayed" if isinstance(error, TimeoutError) else "error")
            if should_log("remember"):
                log.warning("A reply went out before its exchange was stored: %s", describe(error))
