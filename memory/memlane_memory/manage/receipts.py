"""Reads and rates receipts, and draws figures from them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import mean, stdev
from typing import Any

import numpy as np
from sqlalchemy import Connection

from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.priority import with_pauses
from memlane_memory.protocols import Clock
from memlane_memory.store import blocks, items, passages, receipts, schema, scopes
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.database import Database
from memlane_memory.store.receipts import Receipt
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY
from memlane_memory.values.chats import Reason, Scope
from memlane_memory.values.receipts import (
    WHY,
    Arm,
    Bucket,
    Group,
    ReceiptEntry,
    ReceiptSummary,
    ReceiptView,
    Statistics,
)
from memlane_memory.values.views import Filter, iso

_BUCKETS = 48
_AS_STORED = ("id", "user", "space", "status", "arm", "tokens", "timings", "rating", "tokens_received", "tokens_sent")


@dataclass(frozen=True)
class Receipts:
    database: Database
    chat_log: ChatLog
    clock: Clock
    days: float

    async def page(
        self, whose: tuple[str, str | None, str | None], where: Filter, before: int | None, limit: int
    ) -> list[ReceiptSummary]:
        await self.chat_log.flush()
        since = max(where.since, self._oldest)
        return await self.database.read_long(lambda each: receipts.page(each, whose, since, where.until, before, limit))

    async def find(self, tenant: str, user: str | None, receipt_id: str) -> ReceiptView:
        await self.chat_log.flush()
        found = await self.database.read(lambda each: receipts.find(each, tenant, user, receipt_id, self._oldest))
        if found is None:
            raise NotFound("There is no receipt with this id.")
        store = ScopeStore.named(self.database, found.scope)
        entries = await store.read(partial(_entries, reasons=found.reasons))
        plain = {name: getattr(found, name) for name in _AS_STORED}
        included, missed = ([entry for shown, entry in entries if shown == wanted] for wanted in (True, False))
        return ReceiptView(
            at=iso(found.at),
            included=included,
            missed=missed,
            why_empty=None if found.tokens else _why_empty(found),
            **plain,
        )

    async def rate(self, scope: Scope, receipt_id: str, rating: float) -> None:
        if not 0 <= rating <= 1:
            raise InvalidInput("A rating is a number from 0 to 1.")
        await self.chat_log.flush()
        save = partial(receipts.rate, scope=scope, receipt_id=receipt_id, since=self._oldest, rating=rating)
        if not await self.database.write(save):
            raise NotFound("There is no receipt with this id.")

    async def statistics(self, tenant: str | None, hours: float) -> Statistics:
        def read(connection: Connection) -> Statistics:
            rows, width = (
                receipts.measures(connection, tenant, self.clock.now() - 3600 * hours),
                3600 * hours / _BUCKETS,
            )
            by_time = defaultdict(list)
            for row in with_pauses(rows):
                by_time[row.at // width * width].append((row.tokens, row.milliseconds))
            arms: tuple[Arm, ...] = ("memory", "held-out")
            return Statistics(
                buckets=[_bucket(at, some) for at, some in sorted(by_time.items())],
                groups=[_group(arm, [row.rating for row in rows if row.arm == arm]) for arm in arms],
            )

        await self.chat_log.flush()
        return await self.database.read_long(read)

    @property
    def _oldest(self) -> float:
        return self.clock.now() - DAY * self.days


def _why_empty(receipt: Receipt) -> str:
    outcome, *notes = receipt.status.split("; ")
    if outcome not in ("empty", "replayed", "shadow", "held-out"):
        return f"Memory was not asked: {receipt.status}."
    if failed := [note for note in notes if not note.startswith(("policy=", "learning="))]:
        return f"Nothing was found by what could be done: {', '.join(failed)}."
    if outcome == "replayed":
        return "All that the request needs is in an earlier block of the conversation."
    if not receipt.reasons:
        return "Nothing that is remembered of this user comes near the request."
    return f"The nearest memory was left out. {WHY.get(receipt.reasons[0].why, '')}".strip()


def _entries(tx: ScopeTransaction, reasons: Sequence[Reason]) -> list[tuple[bool, ReceiptEntry]]:
    own, found = scopes.scope_of(tx) if tx.id else None, dict[tuple[str, int], dict[str, Any]]()
    for kind, table in (("item", schema.items), ("passage", schema.passages)):
        for owner, ids in blocks.by_scope(tx.connection, table, [each.id for each in reasons if each.kind == kind]):
            scope = scopes.scope_of(owner)
            origin = {} if scope == own else {"shared" if scope.is_shared else "space": scope.space}
            for number, (text, sources) in _texts(owner, kind, ids).items():
                found[kind, number] = {"text": text, "messages": sources, **origin}
    return [
        (
            shown,
            ReceiptEntry(
                kind=kind,
                id=number,
                components=offering.split(),
                score=score,
                why=WHY.get(why, ""),
                reason=why,
                **found[kind, number],
            ),
        )
        for kind, number, score, offering, shown, why in reasons
        if (kind, number) in found
    ]


def _texts(tx: ScopeTransaction, kind: str, ids: Sequence[int]) -> dict[int, tuple[str, list[int]]]:
    """With the messages that each came from."""
    if kind == "item":
        return {item.id: (item.text, [source.message_id for source in item.evidence]) for item in items.by_ids(tx, ids)}
    return {number: (text, [message_id]) for number, (text, message_id) in passages.texts(tx, ids).items()}


def _bucket(at: float, rows: Sequence[tuple[int, float]]) -> Bucket:
    tokens, delays = np.array(rows).T
    p50, p95 = np.percentile(delays, (50, 95)).round(1)
    return Bucket(
        at=iso(at),
        requests=len(rows),
        hit_rate=(tokens > 0).mean(),
        tokens=tokens.mean().round(),
        p50_ms=p50,
        p95_ms=p95,
    )


def _group(arm: Arm, ratings: Sequence[float | None]) -> Group:
    given = [each for each in ratings if each is not None]
    margin = 2 * stdev(given) / len(given) ** 0.5 if len(given) > 1 else None
    return Group(arm=arm, requests=len(ratings), ratings=len(given), mean=mean(given) if given else None, margin=margin)
