"""Add, Ignore and Update: how a new item enters the persona. Nothing here deletes."""

from collections.abc import Hashable, Iterable, Set
from dataclasses import replace

from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.statements import HOME
from memlane_memory.priority import with_pauses
from memlane_memory.store import items, schema, vectors
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes, words_of
from memlane_memory.text.dates import DAY
from memlane_memory.views import ItemStatus

ONE_AT_A_TIME = frozenset({HOME, "is named", "is aged", "works at", "works as"})
_REINFORCEMENT = 0.05


class Persona:
    """A scope's items inside one transaction."""

    def __init__(self, tx: ScopeTransaction, snapshot: Snapshot, limit: int, strangers: Set[int] = frozenset()) -> None:
        """The snapshot may be older than the transaction. `strangers` are its items that no new one touches."""
        self._transaction, self._limit = tx, limit
        self._items = {item.id: item for item in snapshot.all_items}
        changed = {item.id: item for item, _ in items.changed(tx, snapshot.revision)}
        self._items |= changed
        for item_id in vectors.removed(tx, snapshot.revision).get("items", ()):
            self._items.pop(item_id, None)
        self._near = [each for each in self._items if each not in strangers or each in changed]

    @cached_property
    def _room(self) -> int:
        return items.room(self._transaction, self._limit)

    def temporary(self) -> list[Item]:
        return [item for item in self._items.values() if item.temporary and item.status == "current"]

    def get(self, item_id: int | None) -> Item | None:
        return self._items.get(item_id or 0)

    def learn(self, new: Item, *, repeats: int | None = None, replaces: int | None = None) -> None:
        """`repeats` and `replaces` are the extractor's Ignore and Update. Plain cases are noticed without them."""
        near = map(self._items.__getitem__, self._near)
        related = [item for item in near if item.id in (repeats, replaces) or item.handles & new.handles]
        current = [item for item in related if item.status == "current"]
        refined = [item for item in related if _refines(new, item)]
        outdated = [item for item in refined if item.status == "superseded"]
        same = next(
            (item for item in current if (item.id == repeats or _repeats(new, item)) and item not in refined), None
        )
        if same and not outdated:
            self.reinforce(same, new)
            self._close(refined, "absorbed", same)
            return
        rivals = [item for item in current if item not in refined and (item.id == replaces or _excludes(new, item))]
        # Imports and late jobs arrive out of order: what was said later wins, whichever is learnt first.
        later = next((item for item in rivals if item.valid_from > new.valid_from), None)
        later = later or (self.get(outdated[0].successor_id) if outdated else None)
        if not refined and not rivals:
            if self._room <= 0:
                return  # The message stays, and is recalled by the other two memories.
            self._room -= 1
        if later:
            new = replace(
                new, status="superseded", valid_until=later.valid_from, successor_id=later.id, temporary=False
            )
        new = self.add(new)
        self._close(refined, "absorbed", new)
        self._close([item for item in rivals if item.valid_from <= new.valid_from], "superseded", new)

    def reinforce(self, known: Item, again: Item) -> None:
        """Saying it again adds evidence, and no item."""
        sources = {source.message_id for source in known.evidence}
        if more := tuple(source for source in again.evidence if source.message_id not in sources):
            items.add_evidence(self._transaction, known.id, more)
            self._items[known.id] = replace(known, evidence=known.evidence + more)
            self._set(known, importance=min(1.0, known.importance + _REINFORCEMENT))

    def merge(self, members: list[Item], text: str) -> None:
        newest = max(members, key=lambda item: item.valid_from)
        merged = replace(
            newest,
            text=text,
            origin="merged",
            temporary=False,
            object="; ".join(dict.fromkeys(item.object for item in members)),
            importance=max(item.importance for item in members),
            evidence=tuple(dict.fromkeys(source for item in members for source in item.evidence)),
        )
        self._close(members, "absorbed", self.add(merged))

    def add(self, item: Item) -> Item:
        item = replace(item, id=items.add(self._transaction, item))
        self._items[item.id] = item
        self._near.append(item.id)
        return item

    def _close(self, closed: Iterable[Item], status: ItemStatus, successor: Item) -> None:
        for item in closed:
            until = successor.valid_from if status == "superseded" else item.valid_until
            self._set(item, status=status, successor_id=successor.id, valid_until=until, temporary=False)
            if status == "superseded" and item.origin == "merged":
                self._split(item, successor)

    def _split(self, merged: Item, successor: Item) -> None:
        """An update to one part of a merged item leaves the other parts true."""
        members = [
            item for item in self._items.values() if item.successor_id == merged.id and item.status == "absorbed"
        ]
        untouched = [item for item in members if not stem_prefixes(item.object) & stem_prefixes(successor.text)]
        if len(untouched) < len(members):
            for item in untouched:
                self._set(item, status="current", successor_id=None)

    def _set(self, item: Item, **values: object) -> None:
        self._transaction.update(schema.items, [item.id], **values)
        self._items[item.id] = replace(self._items[item.id], **values)  # type: ignore[arg-type]


def unrelated(snapshot: Snapshot, new: Iterable[Item]) -> set[int]:
    """The slow part of learning into a large persona, which can be done before the transaction."""
    handles = frozenset[Hashable]().union(*(item.handles for item in new))
    return {item.id for item in with_pauses(snapshot.all_items) if handles.isdisjoint(item.handles)}


def _refines(new: Item, old: Item) -> bool:
    """Whether `new` was distilled from the very words that `old` keeps verbatim."""
    if (
        new.origin != "distilled"
        or old.origin != "verbatim"
        or old.pinned
        or old.status not in ("current", "superseded")
    ):
        return False
    return new.evidence[0] in old.evidence


def _repeats(new: Item, old: Item) -> bool:
    if new.type == "event" or old.type == "event":
        return new.wording == old.wording and abs(new.valid_from - old.valid_from) < DAY / 2
    if new.origin == "verbatim" or old.origin == "verbatim":
        return new.wording in old.handles or old.wording in new.handles
    same_triple = (new.subject, new.predicate, new.sentiment) == (old.subject, old.predicate, old.sentiment)
    return new.wording == old.wording or (same_triple and words_of(new.object) == words_of(old.object))


def _excludes(new: Item, old: Item) -> bool:
    return new.predicate in ONE_AT_A_TIME and (new.subject, new.predicate) == (old.subject, old.predicate)
