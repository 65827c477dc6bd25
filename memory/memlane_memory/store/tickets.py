"""Hands out the tickets that work begins with. `store/erasures.py` says what they are for."""

import asyncio
from contextlib import suppress

from memlane_memory.errors import StoreError
from memlane_memory.store import tombstones
from memlane_memory.store.database import Database


class Tickets:
    def __init__(self, database: Database, patience: float) -> None:
        self._database, self._patience = database, patience
        self.last = 0
        """The latest that this process has seen. One that is too old errs on the side of not storing."""

    async def read(self) -> int:
        self.last = await self._database.read(tombstones.ticket)
        return self.last

    async def take(self) -> int:
        """For a chat, which cannot wait for a store that is down."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(self._patience):
                return await self.read()
        return self.last
