"""Reads a chat request: what it says, whose it is, and where it goes."""

import time
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory import Scope
from memlane_memory.for_proxy.chat import PROMPT_SHARE
from memlane_memory.for_proxy.store import ResponseOwner
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.identity import Preferences, preferences_of, scope_of
from memlane_proxy.chat.status import MemoryStatus
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import Skip
from memlane_proxy.providers.address import deployment_in
from memlane_proxy.providers.router import Destination
from memlane_proxy.services import Services
from memlane_proxy.wire.base import WireFormat
from memlane_proxy.wire.outline import Outline, outline_of

COMPACT = "/v1/responses/compact"


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    call: Call
    caller: Caller
    wire: WireFormat
    raw: bytes
    body: Outline
    preferences: Preferences
    to: Destination
    scope: Scope | None
    no_scope: str
    """The reason why the request has no scope, if it has none."""
    previous: ResponseOwner | None
    """The stored response that the request goes on from."""
    counts: bool
    """Whether it asks only for a count of its tokens."""
    compacts: bool
    """Whether it asks the provider to shorten a history, where a block could no longer be taken out."""
    started: float

    @property
    def window(self) -> int:
        """Returns the size of the history window in tokens, or 0 if there is none."""
        window = self.preferences.window
        if window is None:
            window = self.to.window_tokens
        if not self.to.context_tokens:
            return window
        return min(window, int(self.to.context_tokens * PROMPT_SHARE))

    @property
    def relayed(self) -> bool:
        """Returns whether the provider takes the request in its own format, so that it needs no translation."""
        provider = self.to.provider
        return provider == "openai" or (provider == "anthropic" and self.wire.name == "messages")


async def read(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool) -> ChatRequest:
    raw = await call.body(services.settings.max_body_mb * 2**20)
    body = await services.parsing.run(partial(outline_of, wire), raw)
    deployment = deployment_in(call.path)
    if deployment:  # Azure goes by the path, whatever model the body names.
        body = replace(body, names=body.names | {"model": deployment})
    preferences = preferences_of(call, caller, services.settings, services.front_ends)
    to = services.router.for_model(body.names.get("model"), caller)
    started = time.time()
    call.reply_headers |= MemoryStatus().headers  # A refusal from here on carries these headers.

    scope = None
    no_scope = ""
    try:
        scope = scope_of(call, caller, body.names, services.settings, services.front_ends)
    except Skip as skip:
        no_scope = str(skip)

    previous = None
    if wire.name == "responses":
        user = scope.user if scope else None
        previous = await services.ownership.previous(caller, user, body, to)

    return ChatRequest(
        call=call,
        caller=caller,
        wire=wire,
        raw=raw,
        body=body,
        preferences=preferences,
        to=to,
        scope=scope,
        no_scope=no_scope,
        previous=previous,
        counts=counts,
        compacts=call.path == COMPACT or body.asks_for_compaction,
        started=started,
    )
