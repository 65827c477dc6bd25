"""Buffers what a proxy keeps of each chat: its block, its receipt, and marks on messages that must not be stored.

They are written in batches, so that no request waits for a write.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from memlane_memory.errors import StoreError, should_log
from memlane_memory.protocols import Clock
from memlane_memory.store import blocks, costs, receipts, scopes, tombstones, usage
from memlane_memory.store.blocks import Block
from memlane_memory.store.costs import ChatCost, Spent
from memlane_memory.store.database import Database
from memlane_memory.store.receipts import Receipt
from memlane_memory.values.chats import Scope

log = logging.getLogger("memlane")

_FLUSH_DELAY = 0.3
"""Seconds for which writes are gathered."""
_MOST_PENDING_RECEIPTS = 10_000
_MOST_PENDING_MARKS = 100_000


class _Issued(NamedTuple):
    receipt: Receipt
    cost: ChatCost | None
    ticket: int
    """The ticket of the receipt's request."""


class ChatLog:
    def __init__(self, database: Database, clock: Clock, most_receipts: int) -> None:
        self.now = clock.now
        self.shared = database.backend.shared
        """Whether a user's next request may go to another process."""
        self._database = database
        self._most_receipts = most_receipts
        self._blocks: dict[str, tuple[Scope, Block]] = {}
        self._receipts: list[_Issued] = []
        self._marks: set[str] = set()
        self._marks_writer: asyncio.Task[None] | None = None
        self._marks_progress = asyncio.Event()
        self._writing = asyncio.Lock()
        self._scheduled_flush: asyncio.Task[None] | None = None

    def keep_block(self, scope: Scope, keys: Sequence[str], block: Block) -> None:
        self._blocks |= dict.fromkeys(keys, (scope, block))
        self._schedule_flush()

    def keep_receipt(self, receipt: Receipt, cost: ChatCost | None, ticket: int) -> None:
        if len(self._receipts) < _MOST_PENDING_RECEIPTS:
            self._receipts.append(_Issued(receipt, cost, ticket))
        self._schedule_flush()

    def keep_marks(self, marks: set[str], *, at_once: bool) -> None:
        """Keeps marks that bar messages from the store when they come again, as history.

        `at_once` starts the write now, so that it is done by the time the provider has answered.
        """
        if len(self._marks) < _MOST_PENDING_MARKS:
            self._marks |= marks
        if not at_once:
            self._schedule_flush()
        elif not self._marks_writer:
            self._marks_writer = asyncio.create_task(self._write_marks())

    async def marks_written(self) -> None:
        """Returns when the marks that were kept so far are written, or that has failed."""
        wanted = set(self._marks)
        while self._marks_writer and not wanted.isdisjoint(self._marks):
            await self._marks_progress.wait()

    @property
    def pending_marks(self) -> frozenset[str]:
        return frozenset(self._marks)

    async def flush(self) -> None:
        async with self._writing:
            await self._write(dict(self._blocks))

    async def flush_blocks(self, keys: Sequence[str]) -> None:
        """Writes all that is pending, if any of these blocks is pending."""
        if any(key in self._blocks for key in keys):
            await asyncio.shield(self.flush())

    async def flush_of(self, scope: Scope) -> None:
        """Writes the scope's blocks, and all receipts and marks, without waiting for other scopes."""
        await self._write({key: entry for key, entry in self._blocks.items() if entry[0] == scope})

    async def close(self) -> None:
        await self.marks_written()
        if self._scheduled_flush:
            self._scheduled_flush.cancel()
        await self.flush()

    def _schedule_flush(self) -> None:
        if not self._scheduled_flush:
            self._scheduled_flush = asyncio.create_task(self._flush_later())

    async def _flush_later(self) -> None:
        await asyncio.sleep(_FLUSH_DELAY)
        self._scheduled_flush = None
        await self.flush()

    async def _write_marks(self) -> None:
        """Writes the pending marks, and then those that came meanwhile. After a failure, the next flush has them."""
        try:
            while self._marks:
                marks = frozenset(self._marks)
                await self._database.write(partial(tombstones.record, subjects=marks, number=0, now=self.now()))
                self._marks -= marks
                self._note_marks_progress()
        except StoreError:
            self._schedule_flush()
        finally:
            self._marks_writer = None
            self._note_marks_progress()

    def _note_marks_progress(self) -> None:
        self._marks_progress.set()
        self._marks_progress = asyncio.Event()

    async def _write(self, batch: dict[str, tuple[Scope, Block]]) -> None:
        issued = self._receipts
        self._receipts = []
        marks = frozenset(self._marks)

        def write(connection: Connection) -> None:
            tombstones.hold_off(connection)
            kept = _not_erased(connection, issued)
            self._write_scopes(connection, batch, _by_scope(kept))
            for (tenant, model), spent in sorted(_by_tenant_and_model(issued).items()):
                costs.add(connection, tenant, model, self.now(), spent)
            receipts.add(connection, [each.receipt for each in kept], self._most_receipts)
            tombstones.record(connection, marks, 0, self.now())

        try:
            if batch or issued or marks:
                await self._database.write(write)
            self._marks -= marks
        except StoreError as error:
            if should_log("chat log"):
                log.warning("Some receipts and replay blocks were not kept. %s", error)

        # A block that was added or replaced during the write is still pending.
        self._blocks = {key: entry for key, entry in self._blocks.items() if batch.get(key) is not entry}

    def _write_scopes(
        self, connection: Connection, batch: dict[str, tuple[Scope, Block]], spent: dict[Scope, Spent]
    ) -> None:
        """Writes each scope's blocks and adds to its usage."""
        by_scope: dict[Scope, dict[str, Block]] = defaultdict(dict)
        for key, (scope, block) in batch.items():
            by_scope[scope][key] = block

        # Replicas lock scopes in the same order, so that they cannot deadlock.
        for scope in sorted({*by_scope, *spent}, key=astuple):
            tx = scopes.find(connection, scope)
            if scope in by_scope:
                blocks.keep(connection, tx, by_scope[scope], self.now())
                if tx:
                    blocks.trim(tx)
            if tx and scope in spent:
                usage.record_chats(tx, self.now(), spent[scope])


def _not_erased(connection: Connection, issued: Sequence[_Issued]) -> list[_Issued]:
    """Returns the receipts whose scopes have not been erased since their tickets were taken."""
    latest = tombstones.ticket(connection)

    def is_erased(each: _Issued) -> bool:
        return bool(tombstones.since(connection, each.ticket, tombstones.covering(each.receipt.scope)))

    return [each for each in issued if each.ticket == latest or not is_erased(each)]


def _by_scope(issued: Sequence[_Issued]) -> dict[Scope, Spent]:
    sums: dict[Scope, Spent] = defaultdict(Spent)
    for receipt, cost, _ in issued:
        if cost:
            sums[receipt.scope] += cost.spent
    return sums


def _by_tenant_and_model(issued: Sequence[_Issued]) -> dict[tuple[str, str], Spent]:
    sums: dict[tuple[str, str], Spent] = defaultdict(Spent)
    for receipt, cost, _ in issued:
        if cost:
            sums[receipt.tenant, cost.model] += cost.spent
    return sums
