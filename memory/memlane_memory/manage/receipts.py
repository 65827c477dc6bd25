"""Reads and rates receipts, and computes statistics from them."""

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
"""The number of intervals into which statistics divide their period."""
_AS_STORED = ("id", "user", "space", "status", "arm", "tokens", "timings", "rating", "tokens_received", "tokens_sent")
"""The fields that a view copies from the stored receipt unchanged."""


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
        return await self.database.read_long(
            lambda connection: receipts.page(connection, whose, since, where.until, before, limit)
        )

    async def find(self, tenant: str, user: str | None, receipt_id: str) -> ReceiptView:
        await self.chat_log.flush()
        receipt = await self.database.read(
            lambda connection: receipts.find(connection, tenant, user, receipt_id, self._oldest)
        )
        if receipt is None:
            raise NotFound("There is no receipt with this id.")

        store = ScopeStore.named(self.database, receipt.scope)
        entries = await store.read(partial(_entries, reasons=receipt.reasons))
        copied = {name: getattr(receipt, name) for name in _AS_STORED}
        return ReceiptView(
            at=iso(receipt.at),
            included=[entry for shown, entry in entries if shown],
            missed=[entry for shown, entry in entries if not shown],
            why_empty=None if receipt.tokens else _why_empty(receipt),
            **copied,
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
            seconds = 3600 * hours
            rows = receipts.measures(connection, tenant, self.clock.now() - seconds)

            width = seconds / _BUCKETS
            by_start = defaultdict(list)
            for row in with_pauses(rows):
                start = row.at // width * width
                by_start[start].append((row.tokens, row.milliseconds))

            arms: tuple[Arm, ...] = ("memory", "held-out")
            return Statistics(
                buckets=[_bucket(start, measures) for start, measures in sorted(by_start.items())],
                groups=[_group(arm, [row.rating for row in rows if row.arm == arm]) for arm in arms],
            )

        await self.chat_log.flush()
        return await self.database.read_long(read)

    @property
    def _oldest(self) -> float:
        """The time before which receipts have expired."""
        return self.clock.now() - DAY * self.days


def _why_empty(receipt: Receipt) -> str:
    outcome, *notes = receipt.status.split("; ")
    if outcome not in ("empty", "replayed", "shadow", "held-out"):
        return f"Memory was not asked: {receipt.status}."
    failed = [note for note in notes if not note.startswith(("policy=", "learning="))]
    if failed:
        return f"Nothing was found by what could be done: {', '.join(failed)}."
    if outcome == "replayed":
        return "All that the request needs is in an earlier block of the conversation."
    if not receipt.reasons:
        return "Nothing that is remembered of this user comes near the request."
    return f"The nearest memory was left out. {WHY.get(receipt.reasons[0].why, '')}".strip()


def _entries(tx: ScopeTransaction, reasons: Sequence[Reason]) -> list[tuple[bool, ReceiptEntry]]:
    """Returns an entry for each reason whose item or passage still exists, with whether it was shown."""
    contents = _contents(tx, reasons)
    entries = []
    for reason in reasons:
        if (reason.kind, reason.id) not in contents:
            continue
        entry = ReceiptEntry(
            kind=reason.kind,
            id=reason.id,
            components=reason.components.split(),
            score=reason.score,
            why=WHY.get(reason.why, ""),
            reason=reason.why,
            **contents[reason.kind, reason.id],
        )
        entries.append((reason.shown, entry))
    return entries


def _contents(tx: ScopeTransaction, reasons: Sequence[Reason]) -> dict[tuple[str, int], dict[str, Any]]:
    """Returns, by kind and id, the fields of an entry that are read from the store."""
    request_scope = scopes.scope_of(tx) if tx.id else None
    contents: dict[tuple[str, int], dict[str, Any]] = {}
    for kind, table in (("item", schema.items), ("passage", schema.passages)):
        wanted_ids = [reason.id for reason in reasons if reason.kind == kind]
        for owner, ids in blocks.by_scope(tx.connection, table, wanted_ids):
            origin = _origin(scopes.scope_of(owner), request_scope)
            for row_id, (text, message_ids) in _texts(owner, kind, ids).items():
                contents[kind, row_id] = {"text": text, "messages": message_ids, **origin}
    return contents


def _origin(scope: Scope, request_scope: Scope | None) -> dict[str, str]:
    """Returns the field that names the shared memory or the other space that an entry is from, if any."""
    if scope == request_scope:
        return {}
    if scope.is_shared:
        return {"shared": scope.space}
    return {"space": scope.space}


def _texts(tx: ScopeTransaction, kind: str, ids: Sequence[int]) -> dict[int, tuple[str, list[int]]]:
    """Returns, by id, the text of each item or passage and the ids of the messages that it came from."""
    if kind == "item":
        return {item.id: (item.text, [source.message_id for source in item.evidence]) for item in items.by_ids(tx, ids)}
    return {passage_id: (text, [message_id]) for passage_id, (text, message_id) in passages.texts(tx, ids).items()}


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
    given = [rating for rating in ratings if rating is not None]
    average = mean(given) if given else None
    margin = None
    if len(given) > 1:
        margin = 2 * stdev(given) / len(given) ** 0.5
    return Group(arm=arm, requests=len(ratings), ratings=len(given), mean=average, margin=margin)
