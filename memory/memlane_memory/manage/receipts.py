"""Reads and rates receipts.

A receipt holds no text. The words that it sent are looked up when it is read, so that what is erased leaves it too.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.manage.statistics import statistics_of
from memlane_memory.priority import with_pauses
from memlane_memory.protocols import Clock
from memlane_memory.store import blocks, items, passages, receipts, schema
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.database import Database
from memlane_memory.store.items import Item
from memlane_memory.store.receipts import Receipt
from memlane_memory.store.scopes import ScopeTransaction, scope_of
from memlane_memory.text.dates import DAY
from memlane_memory.values.chats import Reason, Scope, checksum
from memlane_memory.values.receipts import WHY, ReceiptEntry, ReceiptSummary, ReceiptView, Statistics
from memlane_memory.values.views import Filter, iso

_AS_STORED = (
    "id", "user", "space", "status", "arm", "timings", "rating",
    "tokens", "tokens_unsent", "tokens_received", "tokens_sent",
)  # fmt: skip
"""The fields that a view copies from the stored receipt unchanged."""
_RETRIES = ("reason=context-too-long", "reason=provider-refused")


@dataclass(frozen=True)
class _Words:
    """The stored text that a reason names, and the ids of the messages that it came from."""

    text: str
    messages: list[int]
    edited: bool = False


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

    async def find(
        self, tenant: str, user: str | None, receipt_id: str, granted: Collection[str] | None = None
    ) -> ReceiptView:
        """Returns a receipt, without the entries of shared memories that are not `granted`. None grants all."""
        await self.chat_log.flush()
        receipt = await self.database.read(
            lambda connection: receipts.find(connection, tenant, user, receipt_id, self._oldest)
        )
        if receipt is None:
            raise NotFound("There is no receipt with this id.")

        entries = await self.database.read(lambda connection: list(_entries(connection, receipt, granted)))
        copied = {name: getattr(receipt, name) for name in _AS_STORED}
        return ReceiptView(
            at=iso(receipt.at),
            included=[entry for shown, entry in entries if shown],
            missed=[entry for shown, entry in entries if not shown],
            why_empty=None if receipt.tokens or receipt.tokens_unsent else _why_empty(receipt),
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
        await self.chat_log.flush()
        seconds = 3600 * hours
        since = self.clock.now() - seconds
        return await self.database.read_long(
            lambda connection: statistics_of(receipts.measures(connection, tenant, since), seconds)
        )

    @property
    def _oldest(self) -> float:
        """The time before which receipts have expired."""
        return self.clock.now() - DAY * self.days


def _why_empty(receipt: Receipt) -> str:
    outcome, *notes = receipt.status.split("; ")
    if any(note in _RETRIES for note in notes):
        return "The provider refused the request with memory, so it was sent again without."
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


def _entries(
    connection: Connection, receipt: Receipt, granted: Collection[str] | None
) -> Iterator[tuple[bool, ReceiptEntry]]:
    """Yields each entry, with whether it was shown. One that was erased is listed only if it was shown."""
    owners: dict[tuple[str, int], ScopeTransaction] = {}
    for kind, table in (("item", schema.items), ("passage", schema.passages)):
        wanted_ids = [reason.id for reason in receipt.reasons if reason.kind == kind]
        for tx, ids in blocks.by_scope(connection, table, wanted_ids):
            owners |= {(kind, row_id): tx for row_id in ids}

    for reason in receipt.reasons:
        owner = owners.get((reason.kind, reason.id))
        scope = scope_of(owner) if owner else receipt.scope
        if scope.is_shared and granted is not None and scope.space not in granted:
            continue
        words = _words(owner, reason, receipt.at) if owner else None
        if not words and not reason.shown:
            continue

        entry = ReceiptEntry(
            kind=reason.kind,
            id=reason.id,
            text=words.text if words else "",
            components=reason.components.split(),
            score=reason.score,
            messages=words.messages if words else [],
            why=WHY.get(reason.why, ""),
            reason=reason.why,
            shared=scope.space if scope.is_shared else None,
            space=None if scope.is_shared or scope == receipt.scope else scope.space,
            edited=bool(words and words.edited),
            erased=not words,
        )
        yield reason.shown, entry


def _words(tx: ScopeTransaction, reason: Reason, at: float) -> _Words | None:
    """Returns the words that a reason stood for at that time, or None if the store no longer has them."""
    if reason.kind == "passage":
        text, message_id = passages.texts(tx, [reason.id])[reason.id]
        if reason.wording not in (None, checksum(text)):
            return None
        parts = [text[start:end] for start, end in reason.spans] or [text]
        return _Words(" ".join(parts), [message_id])

    (item,) = items.by_ids(tx, [reason.id])
    for version in _versions(tx, item, at):
        if reason.wording in (None, checksum(version.text)):
            message_ids = [source.message_id for source in version.evidence]
            return _Words(version.text, message_ids, edited=version.text != item.text)
    return None


def _versions(tx: ScopeTransaction, item: Item, at: float) -> list[Item]:
    """Returns an item and the copies that its edits have left in its history, the likeliest at that time first."""
    family = [item]
    for member in with_pauses(family):
        family += [older for older in items.predecessors(tx, [member.id]) if older.id > item.id]

    copies = sorted((copy for copy in family[1:] if copy.status == "superseded"), key=lambda copy: copy.id)
    edited_since = [copy for copy in copies if (copy.valid_until or 0) > at]
    return [*edited_since, item, *copies]
