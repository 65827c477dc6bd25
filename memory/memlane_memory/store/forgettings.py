"""The requests to forget that users make in a chat.

Each is carried out as an erasure. A request that only hides also keeps a copy of what it erased, so it can be undone.
`lifecycle/maintenance.py` deletes a copy once it is older than `UNDO_FOR`.
"""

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
"""Seconds for which a copy is kept."""


@dataclass(frozen=True)
class Copy:
    """The messages and items that a request changed, by id, as they were before."""

    messages: dict[int, StoredMessage] = field(default_factory=dict)
    left: dict[int, str] = field(default_factory=dict)
    """The text that remained of each message."""
    items: dict[int, Item] = field(default_factory=dict)
    """The items that were erased, and those that lost a quote."""
    lost: set[int] = field(default_factory=set)
    """The ids of the items that were erased."""
    successors: dict[int, int] = field(default_factory=dict)
    """For each item that an erased one had superseded, the id of that successor."""

    @property
    def texts(self) -> list[str]:
        texts = [message.content for message in self.messages.values()]
        for item in self.items.values():
            texts += [item.text, item.list, *item.cues]
        return texts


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
    """Returns the requests that are done, or those that are not, oldest first. `only` narrows them to one id."""
    query = select(forgettings).where(forgettings.c.scope_id == tx.id, forgettings.c.done == done)
    if only:
        query = query.where(forgettings.c.id == only)

    requests = []
    for row in tx.connection.execute(query.order_by(forgettings.c.id)):
        copy = _COPY.validate_json(tx.codec.open(row.kept)) if row.kept else Copy()
        requests.append(Forgetting(row.id, row.at, row.item_ids, row.message_ids, copy))
    return requests


def keep(tx: ScopeTransaction, forgetting_id: int, copy: Copy) -> None:
    conversation_ids = sorted({message.conversation_id for message in copy.messages.values()})
    sealed = tx.codec.seal(_COPY.dump_json(copy))
    tx.update(forgettings, [forgetting_id], kept=sealed, conversation_ids=conversation_ids)


def finish(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    """Marks the requests as done, and deletes those that have no message to put back."""
    tx.update(forgettings, ids, done=True)
    delete_copies(tx, [forgetting_id for forgetting_id in ids if forgetting_id not in within(tx)])


def delete_copies(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    """Erases the requests' copies, and deletes the requests that are done. The others are still carried out."""
    tx.update(forgettings, ids, kept=None, conversation_ids=[])
    if ids:
        done = tx.ids_where(forgettings.c.done, [True])
        tx.remove(forgettings, sorted(set(ids).intersection(done)))


def within(tx: ScopeTransaction, conversation_ids: Collection[int] | None = None) -> list[int]:
    """Returns the ids of the requests whose copy has a message of one of these conversations, or by default of any."""
    query = select(forgettings.c.id, forgettings.c.conversation_ids).where(forgettings.c.scope_id == tx.id)
    rows = tx.connection.execute(query)
    if conversation_ids is None:
        return [row.id for row in rows if row.conversation_ids]
    return [row.id for row in rows if any(copied in conversation_ids for copied in row.conversation_ids)]


def lapsed(connection: Connection, now: float) -> list[tuple[int, int]]:
    """Returns the scope id and the id of each request that can no longer be undone."""
    old = select(forgettings.c.scope_id, forgettings.c.id).where(forgettings.c.done, forgettings.c.at <= now - UNDO_FOR)
    return [(row.scope_id, row.id) for row in connection.execute(old.order_by(forgettings.c.scope_id))]
