"""Users' requests in a chat to forget. Each is carried out as an erasure. To hide is to keep a copy as well."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.schema import forgettings
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY

UNDO_FOR = 30 * DAY


@dataclass(frozen=True)
class Copy:
    """All by id, as it was before."""

    messages: dict[int, StoredMessage] = field(default_factory=dict)
    left: dict[int, str] = field(default_factory=dict)
    """What remained of each message."""
    items: dict[int, Item] = field(default_factory=dict)
    """Those that went, and those that lost a quote."""
    lost: set[int] = field(default_factory=set)
    successors: dict[int, int] = field(default_factory=dict)
    """Of the items that a lost one had superseded."""

    @property
    def texts(self) -> list[str]:
        of_items = (text for item in self.items.values() for text in (item.text, *item.cues))
        return [*(message.content for message in self.messages.values()), *of_items]


@dataclass(frozen=True)
class Forgetting:
    id: int
    at: float
    item_ids: list[int]
    message_ids: list[int]
    copy: Copy


_COPY = TypeAdapter(Copy)


def add(tx: ScopeTransaction, item_ids: Sequence[int], message_ids: Sequence[int], now: float) -> None:
    tx.insert(forgettings, at=now, item_ids=item_ids, message_ids=message_ids, done=False, conversation_ids=[])


def find(tx: ScopeTransaction, *, done: bool, only: int | None = None) -> list[Forgetting]:
    own = select(forgettings).where(forgettings.c.scope_id == tx.id, forgettings.c.done == done)
    rows = tx.connection.execute((own.where(forgettings.c.id == only) if only else own).order_by(forgettings.c.id))
    return [
        Forgetting(
            row.id,
            row.at,
            row.item_ids,
            row.message_ids,
            _COPY.validate_json(tx.codec.open(row.kept)) if row.kept else Copy(),
        )
        for row in rows
    ]


def keep(tx: ScopeTransaction, forgetting_id: int, copy: Copy) -> None:
    conversation_ids = sorted({message.conversation_id for message in copy.messages.values()})
    sealed = tx.codec.seal(_COPY.dump_json(copy))
    tx.update(forgettings, [forgetting_id], kept=sealed, conversation_ids=conversation_ids)


def finish(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    tx.update(forgettings, ids, done=True)
    erase(tx, [each for each in ids if each not in within(tx)])


def erase(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    """Their copies. A request that is not done yet is still carried out."""
    tx.update(forgettings, ids, kept=None, conversation_ids=[])
    if ids:
        tx.remove(forgettings, sorted(set(ids).intersection(tx.ids_where(forgettings.c.done, [True]))))


def within(tx: ScopeTransaction, conversation_ids: Collection[int] | None = None) -> list[int]:
    """Those whose copy has a message of one of these conversations, or of any."""
    own = select(forgettings.c.id, forgettings.c.conversation_ids).where(forgettings.c.scope_id == tx.id)
    return [
        row.id
        for row in tx.connection.execute(own)
        if any(conversation_ids is None or each in conversation_ids for each in row.conversation_ids)
    ]


def lapsed(connection: Connection, now: float) -> list[tuple[int, int]]:
    """The scope and the id of each that can no longer be undone."""
    old = select(forgettings.c.scope_id, forgettings.c.id).where(forgettings.c.done, forgettings.c.at <= now - UNDO_FOR)
    return [(row.scope_id, row.id) for row in connection.execute(old.order_by(forgettings.c.scope_id))]
