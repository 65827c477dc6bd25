"""The ASGI application: admits a request and hands it to the part that serves it."""

import logging
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from memlane_memory.for_proxy.helpers import Pattern, describe
from memlane_proxy.auth import links
from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat.handler import handle, poll
from memlane_proxy.chat.request import COMPACT
from memlane_proxy.http.call import Call, ClientLeft
from memlane_proxy.http.errors import ApiError, internal_error
from memlane_proxy.providers.address import deployment_in
from memlane_proxy.providers.upstream import VIA
from memlane_proxy.services import Services
from memlane_proxy.telemetry import logs
from memlane_proxy.wire.chat_completions import ChatCompletions
from memlane_proxy.wire.messages import Messages
from memlane_proxy.wire.responses import Responses

log = logging.getLogger("memlane")

_CHATS = {
    "/v1/chat/completions": ChatCompletions(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    COMPACT: Responses(),
}
_TOKEN_COUNTS = {"/v1/responses/input_tokens": Responses(), "/v1/messages/count_tokens": Messages()}
_STORED_RESPONSE = Pattern(r"/v1/responses/([\w-]{1,256})")
_HEALTH_CHECKS = ("/healthz", "/readyz")


@dataclass(frozen=True)
class Gateway:
    services: Services
    api: ASGIApp
    mcp: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(scope, receive, send)
        logs.request_id.set(call.id)
        try:
            await self._route(call, receive)
        except ClientLeft:
            pass
        except ApiError as error:
            if call.started:
                # Returning mid-body makes the server drop the connection, which is how the client learns of it.
                log.warning("A relayed reply was cut short: %s", error)
            else:
                await call.respond_error(error)
        except Exception as error:  # noqa: BLE001 - A traceback might quote a user, and clients expect JSON.
            log.error("A request failed: %s", describe(error))
            if not call.started:
                await call.respond_error(internal_error(call.id))

    async def _route(self, call: Call, receive: Receive) -> None:
        if VIA in call.headers.get("via", ""):
            call.reply_headers["x-should-retry"] = "false"
            raise ApiError(
                508, "upstream_is_self", "Memlane's upstream is Memlane itself. Correct MEMLANE_UPSTREAM_URL."
            )

        path = unquote(call.path).rstrip("/")
        needs_no_key = path in _HEALTH_CHECKS or f"{path}/".startswith("/ui/")
        if needs_no_key:
            await self._call_api(call, None, path, receive)
            return

        caller = await self.services.access.admit(call)
        if caller.link and not links.allow(call.method, path):
            raise ApiError(403, "link_only_manages", "A link opens its user's page, and nothing else.")
        if "websocket" in call.headers.get("upgrade", "").lower():
            # This is the status at which clients fall back at once.
            raise ApiError(426, "websocket_not_supported", "Memlane does not relay WebSockets. Use HTTP.")

        stored_response = _STORED_RESPONSE.fullmatch(path) if call.method == "GET" else None
        wire = _CHATS.get(path) or _TOKEN_COUNTS.get(path)
        if deployment_in(path):
            wire = ChatCompletions()
        if stored_response:
            await poll(self.services, call, caller, stored_response[1])
        elif wire and call.method == "POST":
            call.path = path
            await handle(self.services, call, caller, wire, counts=path in _TOKEN_COUNTS)
        elif call.path.startswith("/v1/") and not f"{path}/".startswith("/v1/memory/"):
            await self.services.passthrough.relay(call, caller)
        else:
            await self._call_api(call, caller, path, receive)

    async def _call_api(self, call: Call, caller: Caller | None, path: str, receive: Receive) -> None:
        """Hands the request to FastAPI, whose routes find the caller and the services in `request.state`."""
        state = {"call": call, "caller": caller, "services": self.services, "mcp": self.mcp}
        await self.api({**call.scope, "path": path or "/", "state": state}, receive, call.send)
