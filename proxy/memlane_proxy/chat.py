"""The path of a chat request."""

import asyncio
import logging
import re
from dataclasses import dataclass
from functools import partial

from memlane_config import Settings
from memlane_memory import ChatModel, Memory, Recall, Scope
from memlane_memory.errors import describe
from memlane_memory.throttle import now_and_then
from memlane_proxy.access import Caller
from memlane_proxy.body import dump, parse_object
from memlane_proxy.call import Call
from memlane_proxy.extractor import Extractors
from memlane_proxy.identity import Mode, Skip, preferences_of, scope_of
from memlane_proxy.relay import OnReply, relay
from memlane_proxy.turns import Position, locate
from memlane_proxy.upstream import Upstream, failures
from memlane_proxy.wire.base import Reply, WireFormat

log = logging.getLogger("memlane")

_STATUS = "x-memory-status"
_JSON = {"content-type": "application/json"}
_TOO_LONG = re.compile(rb"context.{0,20}(length|window|size)|too (long|large|many tokens)|exceeds the maximum", re.I)
_ADVICE = {
    "no-user": "A chat named no user and got no memory. Send X-Memory-User, or set MEMLANE_DEFAULT_USER.",
    "placeholder": "A chat's user or space was an unfilled placeholder, so it got no memory. Check the client.",
    "invalid-user": "A chat's user id was too long or held control characters, so it got no memory.",
}


@dataclass(frozen=True)
class Chat:
    settings: Settings
    memory: Memory
    upstream: Upstream
    extractors: Extractors

    async def handle(self, call: Call, caller: Caller, wire: WireFormat) -> None:
        original = await call.body(self.settings.max_body_mb * 2**20)
        body = parse_object(original)
        preferences = preferences_of(call)
        mode, key = preferences.mode, self.upstream.key_for(caller)
        enriched, on_reply = None, None
        call.reply_headers |= {_STATUS: "off", "x-memory-tokens": "0"}
        try:
            scope = scope_of(call, caller, body, self.settings.default_user)
            if mode != "off":
                if caller.unverified:
                    raise Skip("store-unavailable")
                position = locate(wire.entries(body), preferences)
                recalled = Recall()
                if mode != "write":
                    recalled = await self.memory.recall(
                        scope, position.turn, budget=preferences.budget, again=position.tool_step
                    )
                _report(call, mode, recalled, stalled=self.memory.stalled)
                if recalled.block and mode != "shadow":
                    enriched = dump(wire.with_block(body, position.place, recalled.block))
                if mode != "read":
                    model = self.extractors.for_request(body.get("model"), key)
                    on_reply = partial(self._remember, call, scope, position, recalled if enriched else None, model)
        except Skip as skip:
            if mode != "off":
                _report_skip(call, str(skip))
        async with call.while_connected():
            with self.upstream.live_chat():
                await self._forward(call, wire, key, original, enriched, on_reply)

    async def _forward(
        self,
        call: Call,
        wire: WireFormat,
        key: str | None,
        original: bytes,
        enriched: bytes | None,
        on_reply: OnReply | None,
    ) -> None:
        async with self.upstream.request(call, key, enriched or original, _JSON) as response:
            with failures():
                overflowed = enriched and response.status in (400, 413, 422) and _TOO_LONG.search(await response.read())
            if not overflowed:
                return await relay(call, response, wire, on_reply)
        _report_skip(call, "context-too-long")
        return await self._forward(call, wire, key, original, None, on_reply)

    async def _remember(
        self,
        call: Call,
        scope: Scope,
        position: Position,
        recalled: Recall | None,
        model: ChatModel | None,
        reply: Reply,
    ) -> None:
        # A tool step stores the user's words, in case the loop never ends in a reply.
        text = "" if reply.calls_tools else position.prefill + reply.text
        try:
            async with asyncio.timeout(self.settings.recall_deadline):
                await self.memory.remember(scope, position.turn, text, recalled=recalled, model=model)
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            _degrade(call, {"learning": "delayed" if isinstance(error, TimeoutError) else "error"})
            if now_and_then("remember"):
                log.warning("A reply went out before its exchange was stored: %s", describe(error))


def _report(call: Call, mode: Mode, recalled: Recall, *, stalled: bool) -> None:
    call.reply_headers[_STATUS] = mode if mode in ("write", "shadow") else "recalled" if recalled.block else "empty"
    call.reply_headers["x-memory-tokens"] = str(recalled.tokens)
    if recalled.timings:
        call.reply_headers["server-timing"] = ", ".join(f"{part};dur={ms:.1f}" for part, ms in recalled.timings.items())
    _degrade(call, dict(recalled.failed) | ({"learning": "delayed"} if stalled and mode != "read" else {}))


def _degrade(call: Call, failed: dict[str, str]) -> None:
    for part, how in failed.items():
        if f" {part}=" not in call.reply_headers[_STATUS]:
            call.reply_headers[_STATUS] += f"; {part}={how}"


def _report_skip(call: Call, reason: str) -> None:
    call.reply_headers |= {_STATUS: f"skipped; reason={reason}", "x-memory-tokens": "0"}
    if reason in _ADVICE and now_and_then(reason):
        log.warning(_ADVICE[reason])
