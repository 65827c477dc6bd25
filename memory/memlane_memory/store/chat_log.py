"""What a proxy keeps of each chat: its block and its receipt. Writes are gathered, so that no request waits for one."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple

from sqlalchemy import Connection

from memlane_memory.errors import StoreError, should_log
from memlane_memory.protocols import Clock
from memlane_memory.store import blocks, receipts, scopes, tombstones, usage
from memlane_memory.store.blocks import Block
from memlane_memory.store.database import Database
from memlane_memory.store.receipts import Receipt
from memlane_memory.values.chats import Scope

log = logging.getLogger("memlane")

_GATHERING = 0.3
_MOST_WAITING = 10_000
_MOST_UNSTORED = 100_000


class ChatLog:
    def __init__(self, database: Database, clock: Clock, most_receipts: int) -> None:
        self.now = clock.now
        self.shared = database.backend.shared
        """Whether a user's next request may go to another process."""
        self._database, self._most_receipts = database, most_receipts
        self._blocks: dict[str, tuple[Scope, Block]] = {}
        self._receipts: list[tuple[Receipt, int]] = []
        self._unstored: set[str] = set()
        self._writing = asyncio.Lock()
        self._later: asyncio.Task[None] | None = None

    async def flush_blocks(self, keys: Sequence[str]) -> None:
        """Writes what is waiting, if any of these blocks is."""
        if any(key in self._blocks for key in keys):
            await asyncio.shield(self.flush())

    def keep_block(self, scope: Scope, keys: Sequence[str], block: Block) -> None:
        self._blocks |= dict.fromkeys(keys, (scope, block))
        self._later = self._later or asyncio.create_task(self._flush_later())

    def keep_receipt(self, receipt: Receipt, ticket: int) -> None:
        if len(self._receipts) < _MOST_WAITING:
            self._receipts.append((receipt, ticket))
        self._later = self._later or asyncio.create_task(self._flush_later())

    def keep_marks(self, marks: set[str]) -> None:
        """Keeps marks that bar messages from the store when they come again, as history."""
        if len(self._unstored) < _MOST_UNSTORED:
            self._unstored |= marks
            self._later = self._later or asyncio.create_task(self._flush_later())

    @property
    def pending_marks(self) -> frozenset[str]:
        return frozenset(self._unstored)

    async def flush(self) -> None:
        async with self._writing:
            await self._write(dict(self._blocks))

    async def flush_of(self, scope: Scope) -> None:
        """Its blocks and all receipts, without waiting for other scopes."""
        await self._write({key: each for key, each in self._blocks.items() if each[0] == scope})

    async def _write(self, batch: dict[str, tuple[Scope, Block]]) -> None:
        def write(connection: Connection) -> None:
            tombstones.hold_off(connection)
            by_scope: dict[Scope, dict[str, Block]] = defaultdict(dict)
            for key, (scope, block) in batch.items():
                by_scope[scope][key] = block
            standing = _not_erased(connection, issued)
            costs = _costs(standing)
            # Replicas lock scopes in the same order, so that they cannot deadlock.
            for scope in sorted({*by_scope, *costs}, key=astuple):
                tx = scopes.find(connection, scope)
                if scope in by_scope:
                    blocks.keep(connection, tx, by_scope[scope], self.now())
                if tx and scope in by_scope:
                    blocks.trim(tx)
                if tx and scope in costs:
                    usage.record_chats(tx, self.now(), **costs[scope])
            receipts.add(connection, standing, self._most_receipts)
            tombstones.record(connection, unstored, 0, self.now())

        issued, self._receipts, unstored = self._receipts, [], frozenset(self._unstored)
        try:
            if batch or issued or unstored:
                await self._database.write(write)
            self._unstored -= unstored
        except StoreError as error:
            if should_log("chat log"):
                log.warning("Some receipts and replay blocks were not kept. %s", error)
        self._blocks = {key: each for key, each in self._blocks.items() if batch.get(key) is not each}

    async def close(self) -> None:
        if self._later:
            self._later.cancel()
        await self.flush()

    async def _flush_later(self) -> None:
        await asyncio.sleep(_GATHERING)
        self._later = None
        await self.flush()


def _not_erased(connection: Connection, issued: Sequence[tuple[Receipt, int]]) -> list[Receipt]:
    latest = tombstones.ticket(connection)
    return [
        each
        for each, ticket in issued
        if ticket == latest or not tombstones.since(connection, ticket, tombstones.covering(each.scope))
    ]


def _costs(issued: Sequence[Receipt]) -> dict[Scope, Counter[str]]:
    found: dict[Scope, Counter[str]] = defaultdict(Counter)
    for each in issued:
        injected = each.tokens if each.status.startswith("recalled") else 0  # In shadow mode a block is not sent.
        if (saved := max((each.tokens_received or 0) - (each.tokens_sent or 0), 0)) or injected:
            found[each.scope].update(injected=injected, saved=saved)
    return found
