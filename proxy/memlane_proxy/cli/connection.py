"""Gives a command a server: the one that is running on the store, or else one of its own for as long as it needs."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext

import uvicorn

from memlane_config import Settings, load_settings
from memlane_config.values import revealed
from memlane_memory import StoreError
from memlane_memory.store import facts
from memlane_memory.store.database import Database
from memlane_memory.store.sqlite import Alone, SqliteFile
from memlane_proxy import links
from memlane_proxy.client import Client

_PASS_SECONDS = 6 * 3600


@contextmanager
def connected(tenant: str, user: str, space: str) -> Iterator[Client]:
    settings = load_settings()
    address, key = running_server(settings, tenant)
    with (
        _own_server(settings) if address is None else nullcontext(address) as url,
        Client(user, url=url, key=key, space=space) as client,
    ):
        yield client


def running_server(settings: Settings, tenant: str) -> tuple[str | None, str]:
    """Its address, if there is one, and a pass for it. Whoever can read the store may manage it."""
    with closing(Database(settings.data_dir, revealed(settings.database_url))) as database:
        with database.transaction(write=True) as connection:
            secret, address = links.secret_of(connection), facts.get(connection, facts.ADDRESS)
        # On PostgreSQL a command can always be one more replica, and the others may be out of its reach.
        in_use = isinstance(database.backend, SqliteFile) and Alone(database.backend.path).is_taken()
    if in_use and not address:
        raise StoreError("The store is in use by a program that is not serving it, or not yet. Try again.")
    return address if in_use else None, links.sign(secret, _PASS_SECONDS, tenant=tenant, user=None, key_id=None)


@contextmanager
def _own_server(settings: Settings) -> Iterator[str]:
    from memlane_proxy.app import build_app
    from memlane_proxy.server import http_server

    async def serve() -> None:
        async with build_app(settings) as app:
            ready.set_result(server := http_server(app))
            await server.serve([listener])

    def run() -> None:
        try:
            asyncio.run(serve())
        except Exception as error:  # noqa: BLE001 - It is raised again on the command's thread.
            ready.set_exception(error)

    ready: Future[uvicorn.Server] = Future()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        server = ready.result()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join()
