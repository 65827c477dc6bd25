"""Serves /mcp. The SDK takes a second to import, so it is started by the first request that needs it."""

import asyncio
import importlib

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from memlane_proxy.api.dependencies import managed_scope, services_of
from memlane_proxy.http.errors import ApiError
from memlane_proxy.services import Services


class McpEndpoint:
    def __init__(self) -> None:
        self._app: asyncio.Future[ASGIApp] | None = None
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.memory_scope = await managed_scope(request)
        if request.method != "POST":
            raise ApiError(405, "post_only", "This MCP server keeps no sessions and opens no streams.")

        if self._app is None:
            self._app = asyncio.get_running_loop().create_future()
            self._running = asyncio.create_task(_run(await services_of(request), self._app))
        # All requests share the future, so one that is cancelled must not cancel it.
        app = await asyncio.shield(self._app)
        await app(scope, receive, send)

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])


async def _run(services: Services, ready: asyncio.Future[ASGIApp]) -> None:
    """Starts the MCP application, hands it over through `ready`, and keeps it running until it is cancelled."""
    try:
        module = await asyncio.to_thread(importlib.import_module, "memlane_proxy.api.mcp")
        app = module.build_mcp(services)
        async with app.router.lifespan_context(app):
            ready.set_result(app)
            await asyncio.Event().wait()
    except Exception as error:
        # The requests that wait for it get the error, and do not hang.
        if ready.done():
            raise
        ready.set_exception(error)
