"""Deletes or shortens messages, with all that was derived from them, in transactions of bounded size."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from memlane_memory.courtesy import wait_turn
from memlane_memory.encode.indexing import index_now, passages_for
from memlane_memory.store import blocks, erasures, items, passages, schema, scopes
from memlane_memory.store.company import announce_erasure
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence
from memlane_memory.store.messages import Said
from memlane_memory.store.passages import Passage
from memlane_memory.store.scopes import Shelf

Counts = Counter[str]
Prepared = Mapping[Said, list[Passage]]
"""The passages of messages as they will be. Making them is slow, so it is done before the transaction."""

_MESSAGES_AT_ONCE = 100
_CHARACTERS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Rewrite:
    contents: Mapping[Said, str]
    """An empty one deletes its message."""
    lost: Collection[int] = ()
    """The items that go."""
    quotes: Mapping[tuple[int, Evidence], str] = field(default_factory=dict)
    """Of the items that stay."""

    @property
    def left(self) -> list[Said]:
        return [replace(message, content=content) for message, content in self.contents.items() if content]

    def prepare(self, shelf: Shelf) -> Prepared:
        return {message: passages_for(shelf, [message]) for message in self.left if not message.retired_at}


def batches_of(said: Iterable[Said]) -> list[list[int]]:
    batches = scopes.by_weight(said, lambda message: len(message.content), _MESSAGES_AT_ONCE, _CHARACTERS_AT_ONCE)
    return [[message.id for message in batch] for batch in batches]


async def erasing(database: Database, scope_id: int, work: Callable[[Shelf, int], Counts], *, last: bool) -> Counts:
    """One transaction of an erasure, which `work` is told the number of. Nothing is done if the scope has gone."""

    def write(connection: Connection) -> Counts:
        number = erasures.begin(connection)
        shelf = scopes.by_id(connection, scope_id)
        return work(shelf, number) if shelf else Counts()

    await wait_turn()
    return await database.write(write, durable=last)


def apply(shelf: Shelf, rewrite: Rewrite, prepared: Prepared, number: int, now: float) -> Counts:
    contents, left = rewrite.contents, rewrite.left
    ids = [message.id for message in contents]
    passage_ids = passages.of_messages(shelf, ids)
    # Other passages may go on naming such a topic. No topic has its id again, so they are filed under none.
    topic_ids = shelf.ids_where(schema.topics.c.id, shelf.ids_where(schema.passages.c.message_id, ids, "topic_id"))
    withdrawn = blocks.withdraw_showing(shelf, set(passage_ids), rewrite.lost)
    shelf.change()
    shelf.remove(schema.passages, passage_ids)
    shelf.remove(schema.topics, topic_ids)
    items.requote(shelf, rewrite.quotes)
    items.reopen_predecessors(shelf, list(rewrite.lost), absorbed_only=True)
    shelf.remove(schema.items, list(rewrite.lost))
    shelf.update(schema.items, items.citing(shelf, ids))
    shelf.remove(schema.messages, [message.id for message, content in contents.items() if not content])
    for message in left:
        shelf.update(schema.messages, [message.id], content=shelf.codec.seal_text(message.content))
        if not message.retired_at:
            index_now(shelf, prepared[message] if message in prepared else passages_for(shelf, [message]), now)
    # Messages whose summary has gone must not be dropped on the strength of it.
    unsummarised = [message.conversation_id for message in contents if message.role == "summary"]
    shelf.update(schema.messages, shelf.ids_where(schema.messages.c.conversation_id, unsummarised), summarised=False)
    shelf.update(schema.conversations, unsummarised, compacted_to=0)
    parts = {0, *(message.conversation_id for message in contents)}
    erasures.record(shelf.connection, (erasures.of_any_part(shelf.id, each) for each in parts), number, now)
    announce_erasure(shelf.connection, shelf.id)
    gone = {"messages": len(ids) - len(left), "messages_edited": len(left), "passages": len(passage_ids)}
    return Counts(gone | {"items": len(rewrite.lost), "topics": len(topic_ids), "blocks": withdrawn})
