"""Keeps injected blocks for replay. Writes are gathered for a moment, so that a request need not wait for one."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from memlane_memory.errors import StoreError
from memlane_memory.model import Scope
from memlane_memory.ports import Clock
from memlane_memory.store import blocks, scopes
from memlane_memory.store.blocks import Block
from memlane_memory.store.database import Database
from memlane_memory.throttle import now_and_then

log = logging.getLogger("memlane")

_GATHERING = 0.3


class Replay:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._waiting: dict[str, tuple[Scope, Block]] = {}
        self._writing = asyncio.Lock()
        self._later: asyncio.Task[None] | None = None

    async def find(self, keys: Sequence[str]) -> dict[str, Block]:
        """Always from the store, which alone knows what has been erased."""
        if any(key in self._waiting for key in keys):
            await self.flush()
        return await self._database.read(partial(blocks.find, keys=keys)) if keys else {}

    def keep(self, scope: Scope, keys: Sequence[str], block: Block) -> None:
        self._waiting |= dict.fromkeys(keys, (scope, block))
        self._later = self._later or asyncio.create_task(self._flush_later())

    async def flush(self) -> None:
        def write(connection: Connection) -> None:
            by_scope: dict[Scope, dict[str, Block]] = defaultdict(dict)
            for key, (scope, block) in batch.items():
                by_scope[scope][key] = block
            for scope, new in by_scope.items():
                blocks.keep(connection, shelf := scopes.find(connection, scope), new, self._clock.now())
                if shelf:
                    blocks.trim(shelf)

        async with self._writing:
            batch = dict(self._waiting)
            try:
                if batch:
                    await self._database.write(write)
            except StoreError as error:
                if now_and_then("replay"):
                    log.warning("Some blocks were not kept for replay, so their chats will recall afresh. %s", error)
            self._waiting = {key: each for key, each in self._waiting.items() if batch.get(key) is not each}

    async def close(self) -> None:
        if self._later:
            self._later.cancel()
        await self.flush()

    async def _flush_later(self) -> None:
        await asyncio.sleep(_GATHERING)
        self._later = None
        await self.flush()
