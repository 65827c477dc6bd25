"""The ASGI application: admits a request and hands it to the part that serves it."""

import logging
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

from memlane_proxy.access import Access
from memlane_proxy.call import Call, ClientLeft
from memlane_proxy.chat import Chat
from memlane_proxy.errors import ApiError
from memlane_proxy.passthrough import pass_through
from memlane_proxy.upstream import VIA
from memlane_proxy.wire.base import WireFormat
from memlane_proxy.wire.chat_completions import ChatCompletions

log = logging.getLogger("memlane")

_WIRE_FORMATS: dict[str, WireFormat] = {"/v1/chat/completions": ChatCompletions()}
_PUBLIC = ("/healthz", "/readyz")


@dataclass(frozen=True)
class Gateway:
    access: Access
    chat: Chat
    api: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(scope, receive, send)
        try:
            await self._route(call, receive, send)
        except ClientLeft:
            pass
        except ApiError as error:
            if call.started:
                # Returning mid-body makes the server drop the connection, which is how the client learns of it.
                log.warning("A relayed reply was cut short: %s", error)
            else:
                await call.respond_json(error.status, error.in_openai_shape())

    async def _route(self, call: Call, receive: Receive, send: Send) -> None:
        if VIA in call.headers.get("via", ""):
            call.reply_headers["x-should-retry"] = "false"
            raise ApiError(
                508, "upstream_is_self", "Memlane's upstream is Memlane itself. Correct MEMLANE_UPSTREAM_URL."
            )
        path = unquote(call.path).rstrip("/")
        caller = None if path in _PUBLIC else await self.access.admit(call)
        if caller and call.method == "POST" and path in _WIRE_FORMATS:
            call.path = path
            await self.chat.handle(call, caller, _WIRE_FORMATS[path])
        elif caller and call.path.startswith("/v1/") and not f"{path}/".startswith("/v1/memory/"):
            await pass_through(call, caller, self.chat.upstream)
        else:
            await self.api(
                {**call.scope, "path": path or "/", "state": {"call": call, "caller": caller}}, receive, send
            )
