"""Relays the rest of /v1 in both directions as it arrives, so that no other SDK call breaks."""

import asyncio
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote

from memlane_proxy.access import Caller
from memlane_proxy.call import Call
from memlane_proxy.errors import ApiError
from memlane_proxy.upstream import Upstream, failures, reply_headers

# Under the proxy's key all callers share one provider account, so nothing that it stores may be reached.
_STATELESS = {
    "GET": re.compile(r"/v1/models(/.+)?"),
    "POST": re.compile(
        r"/v1/(embeddings|moderations|completions|audio/(speech|transcriptions|translations)"
        r"|images/(generations|edits|variations))"
    ),
}


async def pass_through(call: Call, caller: Caller, upstream: Upstream) -> None:
    async def body() -> AsyncIterator[bytes]:
        async for chunk in call.chunks():
            yield chunk
        sent.set()

    if {".", ".."} & set(re.split(r"[/\\]", unquote(call.path))):
        raise ApiError(400, "invalid_path", "A path may not have . or .. as a segment.")
    key = upstream.key_for(caller)
    stateless = call.method in _STATELESS and _STATELESS[call.method].fullmatch(call.path)
    if key and key == upstream.key and not stateless and not (key := caller.provider_key):
        message = "This route is not relayed under the proxy's provider key. Send your own, beside X-Memory-Key."
        raise ApiError(403, "route_needs_own_key", message)
    sent = asyncio.Event()
    content = {name: value for name, value in call.headers.items() if name in ("content-length", "content-encoding")}
    if content.get("content-length", "0") == "0" and "transfer-encoding" not in call.headers:
        sent.set()
    async with (
        call.while_connected(sent),
        upstream.request(call, key, None if sent.is_set() else body(), content) as response,
    ):
        await call.start(response.status, reply_headers(response))
        with failures():
            async for chunk in response.content.iter_any():
                await call.write(chunk)
        await call.write(b"", last=True)
