"""Hands out the tickets that work begins with. `tombstones.py` says what a ticket is."""

import asyncio
from contextlib import suppress

from memlane_memory.errors import StoreError
from memlane_memory.store import tombstones
from memlane_memory.store.database import Database


class Tickets:
    def __init__(self, database: Database, patience: float) -> None:
        self._database = database
        self._patience = patience
        self.last = 0
        """The latest ticket that this process has read. One that is too old errs on the side of not storing."""

    async def read(self) -> int:
        self.last = await self._database.read(tombstones.ticket)
        return self.last

    async def take(self) -> int:
        """Returns a ticket for a chat. A chat cannot wait for a store that is down, so it then gets the last one."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(self._patience):
                return await self.read()
        return self.last
