"""The path of a chat request."""

import asyncio
import logging
import time
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from memlane_memory import Message, Recall, Scope, Turn
from memlane_memory.courtesy import SMALL
from memlane_memory.errors import describe
from memlane_memory.model import digest
from memlane_memory.store.provider_ids import Owned
from memlane_memory.store.receipts import Receipt
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.tokens import count_tokens
from memlane_memory.throttle import now_and_then
from memlane_proxy import status
from memlane_proxy.access import Caller
from memlane_proxy.body import dump, parse_object
from memlane_proxy.call import Call
from memlane_proxy.enrichment import Enrichment, Room, enrich
from memlane_proxy.errors import ApiError, Skip
from memlane_proxy.identity import preferences_of, scope_of
from memlane_proxy.ownership import shown_in
from memlane_proxy.providers import translated
from memlane_proxy.providers.answer import Answer
from memlane_proxy.relay import relay
from memlane_proxy.services import Services
from memlane_proxy.turns import Position, is_held_out, locate
from memlane_proxy.wire.base import Json, Reply, WireFormat

log = logging.getLogger("memlane")

_JSON = {"content-type": "application/json"}
_STEERING = ("tools", "functions", "response_format", "text", "output_config", "prompt")
_REFUSALS = (400, 413, 422)
_TOO_LONG = Pattern(r"(?i)context.{0,20}(length|window|size)|too (long|large|many tokens)|exceeds the maximum")
_UNBOUND_THINKING = Pattern(r"(?i)thinking.{0,200}(signature|bound|modified)|signature.{0,200}thinking")


async def handle(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool = False) -> None:
    """A request that only `counts` tokens gets its blocks, and leaves nothing behind."""
    original = await call.body(services.settings.max_body_mb * 2**20)
    chat = _Chat(services, call, caller, wire, original, counts)
    await chat.prepare()
    try:
        async with call.while_connected():
            with services.upstream.live_chat():
                await chat.forward()
    finally:
        chat.observe()


class _Chat:
    def __init__(
        self, services: Services, call: Call, caller: Caller, wire: WireFormat, original: bytes, counts: bool
    ) -> None:
        self._services, self._call, self._caller, self._wire, self._counts = services, call, caller, wire, counts
        self._original, self._body = original, parse_object(original)
        self._preferences = preferences_of(call, services.settings, services.front_ends)
        self._to = services.router.for_model(self._body.get("model"), caller)
        self._started, self._held_out = time.time(), False
        self._scope: Scope | None = None
        self._previous: Owned | None = None
        self._position: Position | None = None
        self._enrichment: Enrichment | None = None
        self._edited: Json | None = None

    async def prepare(self) -> None:
        services, call, mode = self._services, self._call, self._preferences.mode
        status.report(call, "off", Recall())
        try:
            self._scope = scope_of(call, self._caller, self._body, services.settings, services.front_ends)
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
            if not isinstance(error, Skip) and now_and_then("enrich"):
                log.warning("A chat went on without memory: %s", describe(error))
        if not self._counts and not self._caller.unverified:
            self._issue_receipt(self._scope)

    def observe(self) -> None:
        call = self._call
        self._services.observer.chat(call.reply_headers[status.STATUS], self._recalled, self._started, call.headers)

    async def forward(self) -> None:
        """If the provider refuses a request because of what we did to it, it is sent once more."""
        if self._counts and not self._relayed:
            estimate = await asyncio.to_thread(count_tokens, dump(self._edited or self._body).decode())
            return await self._call.respond_json(200, {"input_tokens": estimate})
        for last in (False, True):
            try:
                async with self._request() as answer:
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
                await Room.of(services.settings, position, preferences.budget, self._to.context_tokens),
                deadline=services.settings.recall_deadline,
                recalls=mode != "write",
                held=shown_in(self._previous),
            )
            if (recalled := enrichment.recalled).paused:
                raise Skip("paused")
            self._edited = None if self._only_watches else enrichment.applied_to(self._wire, self._body)
        status.report(self._call, "held-out" if self._held_out else mode, recalled, replayed=bool(self._shown.tokens))
        if not position.turn.text.strip() and not self._edited:
            raise Skip("no-user-text")
        if services.memory.stalled and mode != "read":
            status.degrade(self._call, "learning", "delayed")
        return None

    @property
    def _only_watches(self) -> bool:
        return self._held_out or self._preferences.mode == "shadow"

    def _issue_receipt(self, scope: Scope) -> None:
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
        parts.deferred.keep_receipt(receipt)
        call.reply_headers[status.RECEIPT] = call.id

    async def _locate(self, scope: Scope) -> Position:
        """With previous_response_id the provider holds the history, and the last turn is read from our store."""
        entries, preferences = self._wire.entries(self._body), self._preferences
        key, said = self._previous.turn_key if self._previous else None, list[Message]()
        if key:
            async with asyncio.timeout(self._services.settings.recall_deadline):
                said = await self._services.memory.parts.said_in(scope, key)
        asked = [message.content for message in said if message.role == "user"]
        if asked and entries and not any(entry.role == "user" for entry in entries):
            return Position(Turn(asked[0], id=key, follows=key, conversation=preferences.conversation), (), 0)
        position = locate(self._call, entries, preferences, self._services.front_ends)
        if any(map(self._body.get, _STEERING)):
            position = replace(position, turn=replace(position.turn, steered=True))
        if previous := self._body.get("previous_response_id"):
            turn = position.turn
            turn = replace(turn, history=[*said, *turn.history], id=digest(str(previous), turn.key), follows=key)
            return replace(position, turn=turn)
        return position

    @property
    def _shown(self) -> Recall:
        added = self._enrichment.shown if self._enrichment and self._edited else Recall()
        return shown_in(self._previous) + added

    def _request(self) -> AbstractAsyncContextManager[Answer]:
        body, to = self._edited or self._body, self._to
        if not self._relayed:
            return translated.request(self._wire, body, to, self._services.settings.upstream_timeout)
        if to.model and to.model != body.get("model"):
            body = body | {"model": to.model}
        return self._services.upstream.request(
            self._call, to, self._original if body is self._body else dump(body), _JSON
        )

    def _amend(self, answer: bytes) -> bool:
        refusal = answer[:SMALL].decode(errors="replace")
        if self._enrichment and self._edited and self._enrichment.shown.tokens and _TOO_LONG.search(refusal):
            self._enrichment = self._enrichment.emptied()
            self._edited = self._enrichment.applied_to(self._wire, self._body)
            status.report_skip(self._call, "context-too-long")
            return True
        entries = self._wire.entries(self._body) if _UNBOUND_THINKING.search(refusal) else None
        if entries and any(entry.thinks for entry in entries):
            self._edited = self._wire.edited(self._edited or self._body, {}, range(entries[-1].place + 1))
            return True
        return False

    async def _finish(self, reply: Reply) -> None:
        services, position = self._services, self._position
        if self._counts:
            return
        if reply.stored_ids and self._relayed:
            model, key = str(self._body.get("model")), position.turn.key if position else None
            await services.ownership.record(self._caller, self._user, reply.stored_ids, model, key, self._shown)
        if self._scope and position and reply.whole:
            if self._enrichment and not self._only_watches:
                self._enrichment.keep(services.memory, self._scope, reply, has_tools="tools" in self._body)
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

    async def _remember(self, scope: Scope, position: Position, reply: Reply) -> None:
        services = self._services
        # A tool step stores the user's words, in case the loop never ends in a reply.
        text = "" if reply.calls else position.prefill + reply.text
        model = services.extractors.for_request(self._body.get("model"), self._caller)
        shown = self._enrichment.shown if self._enrichment and self._edited else None
        try:
            storing = services.memory.remember(scope, position.turn, text, recalled=shown, model=model)
            await services.manager.spool.wait_for(storing, services.settings.recall_deadline)
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            status.degrade(self._call, "learning", "delayed" if isinstance(error, TimeoutError) else "error")
            if now_and_then("remember"):
                log.warning("A reply went out before its exchange was stored: %s", describe(error))
