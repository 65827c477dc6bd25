"""Pages of items. They are read from the scope's index, since SQL cannot filter what may be encrypted."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.manage import browsing
from memlane_memory.manage.presenting import item_view
from memlane_memory.priority import with_pauses
from memlane_memory.store import schema
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.views import Change, Filter, ItemStatus, ItemView

IsPrivate = Callable[[Item], bool]

_MOST_EARLIER = 20


def matching(tx: ScopeTransaction, snapshot: Snapshot, wanted: Filter, is_private: IsPrivate) -> Iterator[Item]:
    """Newest first."""

    def has(item: Item, name: str, value: object) -> bool:
        return name in item.metadata and value in (item.metadata[name], json.dumps(item.metadata[name]))

    conversation_ids = [browsing.conversation_id(tx, wanted.conversation)] if wanted.conversation else []
    there, text = set(tx.ids_where(schema.messages.c.conversation_id, conversation_ids)), wanted.text.casefold()
    return (
        item
        for item in snapshot.each_item(newest_first=True)
        if wanted.type in (None, item.type) and wanted.pinned in (None, item.fixed)
        if wanted.since <= item.valid_from < wanted.until and (not text or text in item.text.casefold())
        if wanted.speaker is None or item.speaker.casefold() == wanted.speaker.casefold()
        if all(has(item, *pair) for pair in wanted.metadata.items())
        if not wanted.conversation or any(source.message_id in there for source in item.evidence)
        if wanted.fiction or not item.fiction
        if wanted.private is None or wanted.private == is_private(item)
    )


def page(
    found: Iterator[Item], is_private: IsPrivate, status: ItemStatus | None, before: int | None, limit: int
) -> list[ItemView]:
    wanted = (each for each in found if status in (None, each.status) and each.id < (before or math.inf))
    return [replace(item_view(item), taken_for_private=is_private(item)) for item in islice(wanted, limit)]


def counts(found: Iterator[Item]) -> dict[str, int]:
    """Of the current ones: by type, but the pinned and locked apart."""
    return dict(Counter("pinned" if item.fixed else item.type for item in found if item.status == "current"))


def timeline(snapshot: Snapshot, skip: int, limit: int) -> list[Change]:
    """By when they happened, latest first."""

    def earlier(latest: Item) -> list[Item]:
        family = [latest]
        for member in with_pauses(family):
            family += before.get(member.id, ())
        return sorted((each for each in family[1:] if each.status == "superseded"), key=_latest_first)

    before = defaultdict(list)
    for item in snapshot.each_item():
        before[item.successor_id].append(item)
    standing = (item for item in before.pop(None, ()) if item.status in ("current", "superseded"))
    dated = (item for item in standing if item.type == "event" or item.status == "superseded" or earlier(item))
    return [
        Change(item_view(item), list(map(item_view, earlier(item)[:_MOST_EARLIER])))
        for item in sorted(dated, key=_latest_first)[skip : skip + limit]
    ]


def _latest_first(item: Item) -> tuple[float, float]:
    return -item.valid_from, -(item.valid_until or math.inf)
