"""Relays the rest of /v1 in both directions as it arrives, so that no other SDK call breaks."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

from memlane_config import Settings
from memlane_memory.for_proxy.helpers import Pattern
from memlane_memory.for_proxy.store import ResponseOwner
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.auth.identity import scope_of
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError, Skip
from memlane_proxy.providers.models import answer_from_routes
from memlane_proxy.providers.ownership import STORED_RESPONSE, Ownership
from memlane_proxy.providers.router import Destination, Router
from memlane_proxy.providers.upstream import Upstream

# Under the proxy's key all callers share one provider account, so nothing that it stores may be reached.
_STATELESS = {
    "GET": Pattern(r"/v1/models(/.+)?"),
    "POST": Pattern(
        r"/v1/(embeddings|moderations|completions|audio/(speech|transcriptions|translations)"
        r"|images/(generations|edits|variations))"
    ),
}


@dataclass(frozen=True)
class Passthrough:
    settings: Settings
    front_ends: FrontEnds
    router: Router
    upstream: Upstream
    ownership: Ownership

    async def relay(self, call: Call, caller: Caller) -> None:
        segments = unquote(call.path).replace("\\", "/").split("/")
        if "." in segments or ".." in segments:
            raise ApiError(400, "invalid_path", "A path may not have . or .. as a segment.")
        if await answer_from_routes(call, caller, self.router, self.upstream):
            return
        to = await self._destination(call, caller)

        body_read = asyncio.Event()

        async def body() -> AsyncIterator[bytes]:
            async for chunk in call.chunks():
                yield chunk
            body_read.set()

        content = {
            name: value for name, value in call.headers.items() if name in ("content-length", "content-encoding")
        }
        has_body = content.get("content-length", "0") != "0" or "transfer-encoding" in call.headers
        if not has_body:
            body_read.set()
        data = body() if has_body else None

        async with call.while_connected(body_read), self.upstream.request(call, to, data, content) as answer:
            await call.start(answer.status, answer.headers)
            while not answer.exhausted:
                await call.write(await answer.read_some())
            await call.write(b"", last=True)

    async def owner_of(self, call: Call, caller: Caller, response_id: str) -> ResponseOwner | None:
        """Returns the record of a stored response if it is the caller's own, and otherwise None."""
        user = None
        any_user = False
        try:
            user = scope_of(call, caller, {}, self.settings, self.front_ends).user
        except Skip as skip:
            # A key that is bound to no user could name any of its tenant's, so it need not name one.
            any_user = str(skip) == "no-user"

        owned = await self.ownership.own(caller, user, [response_id], any_user=any_user)
        return owned.get(response_id)

    async def _destination(self, call: Call, caller: Caller) -> Destination:
        to = self.router.default(caller)
        stored = STORED_RESPONSE.fullmatch(unquote(call.path).rstrip("/"))
        if stored:
            owned = await self.owner_of(call, caller, stored[1])
            if owned:
                return self.router.for_model(owned.model, caller)
            if to.shared:
                raise ApiError(404, "not_found", "There is no response with this id.")

        if not to.shared:
            return to
        if call.method in _STATELESS and _STATELESS[call.method].fullmatch(call.path):
            return to
        if not caller.provider_key:
            message = "This route is not relayed under the proxy's provider key. Send your own, beside X-Memory-Key."
            raise ApiError(403, "route_needs_own_key", message)
        return replace(to, key=caller.provider_key, shared=False)
