"""How an item enters the persona, and how one gives way to another. Nothing here deletes, or changes a pinned item."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import replace
from typing import TypeAlias

from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.store import blocks, items, removals, schema
from memlane_memory.store.items import VITAL, Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import DAY
from memlane_memory.text.mentions import days_in
from memlane_memory.text.names import name_key
from memlane_memory.text.quotes import overlap
from memlane_memory.values.speakers import may_be_same
from memlane_memory.values.views import ItemStatus

_REINFORCEMENT = 0.05
"""The importance that an item gains each time it is said again."""
_REPETITION_CEILING = 0.85
_MOST_CUES = 12

Repetition: TypeAlias = Callable[[Item, Item], bool]
"""Tells whether a new item only says again what an old one says."""


class Persona:
    """A scope's items inside one transaction."""

    def __init__(self, tx: ScopeTransaction, snapshot: Snapshot, limit: int, strangers: Set[int] = frozenset()) -> None:
        """Loads the snapshot's items and brings them up to date, since it may be older than the transaction.

        `strangers` are the ids of the snapshot's items that no new item is related to.
        """
        self._transaction = tx
        self._limit = limit
        self._items = {item.id: item for item in snapshot.all_items}
        changed = {item.id: item for item, _ in items.changed(tx, snapshot.revision)}
        self._items |= changed
        for item_id in removals.since(tx, snapshot.revision).get("items", ()):
            self._items.pop(item_id, None)
        self._candidate_ids = [item_id for item_id in self._items if item_id not in strangers or item_id in changed]

    @cached_property
    def _room(self) -> int:
        return items.room(self._transaction, self._limit)

    def temporary(self) -> list[Item]:
        return [item for item in self._items.values() if item.temporary and item.status == "current"]

    def get(self, item_id: int | None) -> Item | None:
        return self._items.get(item_id or 0)

    def related(self, new: Item) -> list[Item]:
        """Returns the items that `new` could repeat, refine or exclude.

        A story and the real person have nothing in common, and neither have two speakers or two projects. But a word
        list's guess at the project does not count for the words that it was made from.
        """
        candidates = map(self._items.__getitem__, self._candidate_ids)
        same_speaker = (item for item in candidates if may_be_same(item.speaker, new.speaker))
        alike = (item for item in same_speaker if item.fiction == new.fiction and item.handles & new.handles)
        return [
            item for item in alike if item.project == new.project or (item.is_provisional and shares_a_quote(new, item))
        ]

    def keep(self, new: Item) -> None:
        """Enters a statement that word lists have found. It supersedes nothing."""
        self.enter(new, ())

    def retire(self, provisional: Sequence[Item]) -> None:
        ids = [item.id for item in provisional]
        if ids:
            items.retire(self._transaction, ids)
            blocks.withdraw_showing(self._transaction, (), ids)
        for item in provisional:
            self._items[item.id] = replace(item, status="retired")

    def provisional_from(self, message_ids: Set[int]) -> list[Item]:
        """Returns the current items that only word lists have taken from these messages."""
        cited = filter(None, map(self.get, items.citing(self._transaction, sorted(message_ids))))
        return [item for item in cited if item.is_provisional and item.status == "current"]

    def last_set(self, item: Item) -> float:
        """Returns when the item was said, or last corrected by hand."""
        corrections = [old.valid_until or 0 for old in self._corrected if old.successor_id == item.id]
        return max([item.valid_from, *corrections])

    def enter(
        self, new: Item, refined: Sequence[Item], rivals: Sequence[Item] = (), repeats: Repetition | None = None
    ) -> Item | None:
        """Stores `new` or reinforces an item that it repeats. Returns that item, or None if the persona is full.

        `new` may take the place of the `refined` items, and cannot hold beside its `rivals`. `repeats` replaces the
        usual test of a repetition.
        """
        current = (item for item in self.related(new) if item.status == "current" and item not in refined)

        # Imports and late jobs arrive out of order: what was said later wins, whichever is learnt first.
        later = self._correction_of(new)
        if not later:
            later = next((rival for rival in rivals if self.last_set(rival) > new.valid_from), None)

        repeated = None
        if later:
            until = self.last_set(later)
            new = replace(new, status="superseded", valid_until=until, successor_id=later.id, temporary=False)
        else:
            is_repetition = repeats or repeats_it
            repeated = next((item for item in current if is_repetition(new, item)), None)

        if repeated:
            stored = self.reinforce(repeated, new)
        elif refined or rivals or self._room > 0:
            # An item that replaces another takes no room.
            self._room -= 0 if refined or rivals else 1
            stored = self.add(new)
        else:
            return None  # The message stays, and is recalled by the other two memories.

        superseded = [rival for rival in rivals if rival is not later and rival.id != stored.id]
        self.close(superseded, "superseded", stored)
        return stored

    @cached_property
    def _corrected(self) -> list[Item]:
        """The items whose wording someone has replaced by hand."""
        replaced = (item for item in self._items.values() if item.status == "superseded")
        return [item for item in replaced if self._first_correction(item)]

    def _first_correction(self, old: Item) -> Item | None:
        later = self.get(old.successor_id)
        return later if later and later.origin == "manual" else None

    def _correction_of(self, new: Item) -> Item | None:
        """Returns the item in which someone has already corrected what `new` says, after it was said."""
        for old in self._corrected:
            later = self._first_correction(old)
            is_same_person = old.fiction == new.fiction and may_be_same(old.speaker, new.speaker)
            is_corrected_since = (old.valid_until or 0) > new.valid_from
            if (
                later
                and is_same_person
                and old.project == new.project
                and is_corrected_since
                and _says_again(new, old, later)
            ):
                return later
        return None

    def reinforce(self, known: Item, again: Item) -> Item:
        """Adds the evidence of a repetition to the known item, raises its importance, and returns it."""
        cited_ids = {source.message_id for source in known.evidence}
        new_evidence = tuple(source for source in again.evidence if source.message_id not in cited_ids)
        if new_evidence and not known.fixed:
            items.add_evidence(self._transaction, known.id, new_evidence)
            self._items[known.id] = replace(known, evidence=known.evidence + new_evidence)
            # Being said often does not make a thing vital.
            ceiling = 1.0 if known.importance >= VITAL else max(known.importance, _REPETITION_CEILING)
            self._set(known, importance=min(ceiling, known.importance + _REINFORCEMENT))
        return self._items[known.id]

    def fill_in(self, known: Item, again: Item) -> None:
        """Gives an item the list, amount and days that it lacks, from another reading of the same fact."""
        item = self._items[known.id]
        if item.locked or item.origin != "distilled":
            return

        filled = item
        if again.list and not item.list:
            filled = replace(filled, list=again.list, object=again.object or item.object, expires_at=None)
            filled = replace(filled, amount=again.amount, unit=again.unit, amount_unchecked=again.amount_unchecked)
        if again.date and not item.date:
            filled = replace(filled, date=again.date, until=again.until, repeats=again.repeats)
            if again.until or again.repeats:
                filled = replace(filled, expires_at=again.expires_at)
        self._rewrite(filled)

    def mark_read_for_lists(self, item: Item) -> None:
        self._rewrite(replace(self._items[item.id], read_for_lists=True))

    def rename_list(self, name: str, new_name: str) -> None:
        """Moves a list's entries to another list. The operator's own entries stay."""
        key = name_key(name)
        for item in list(self._items.values()):
            if item.list and name_key(item.list) == key and not item.key:
                self._rewrite(replace(item, list=new_name))

    def _rewrite(self, item: Item) -> None:
        if item != self._items[item.id]:
            items.set_details(self._transaction, item)
            self._items[item.id] = item

    def merge(self, members: list[Item], text: str) -> None:
        """Adds one item with this text, which absorbs the members."""
        newest = max(members, key=lambda item: item.valid_from)
        share_a_predicate = len({item.predicate for item in members}) == 1
        merged = replace(
            newest,
            text=text,
            origin="merged",
            temporary=False,
            predicate=newest.predicate if share_a_predicate else "",
            object="; ".join(dict.fromkeys(item.object for item in members if item.object)),
            cues=tuple(dict.fromkeys(cue for item in members for cue in item.cues))[:_MOST_CUES],
            importance=max(item.importance for item in members),
            evidence=tuple(dict.fromkeys(source for item in members for source in item.evidence)),
            borrowed=tuple(dict.fromkeys(source for item in members for source in item.borrowed)),
        )
        self.close(members, "absorbed", self.add(merged))

    def add(self, item: Item) -> Item:
        item = replace(item, id=items.add(self._transaction, item))
        self._items[item.id] = item
        self._candidate_ids.append(item.id)
        return item

    def close(self, closed: Iterable[Item], status: ItemStatus, successor: Item) -> None:
        for item in closed:
            until = successor.valid_from if status == "superseded" else item.valid_until
            self._set(item, status=status, successor_id=successor.id, valid_until=until, temporary=False)

    def reopen(self, item: Item) -> None:
        self._set(item, status="current", successor_id=None, valid_until=None)

    def whole_of(self, item: Item) -> Item:
        """Returns the item that has absorbed this one, or the item itself if none has."""
        while item.status == "absorbed":
            whole = self.get(item.successor_id)
            if not whole:
                break
            item = whole
        return item

    def apart(self, part: Item) -> Item:
        """Takes apart the merged items that hold `part`, and returns the item that then stands for it.

        That item can then be updated while the other parts stay true.
        """
        whole = self.whole_of(self._items[part.id])
        while whole.origin == "merged" and whole.id != part.id and whole.status == "current":
            for member in items.predecessors(self._transaction, [whole.id]):
                if member.status == "absorbed":
                    self.reopen(member)
            self._set(whole, status="retired")
            whole = self.whole_of(self._items[part.id])
        return whole

    def _set(self, item: Item, **values: object) -> None:
        self._transaction.update(schema.items, [item.id], **values)
        self._items[item.id] = replace(self._items[item.id], **values)  # type: ignore[arg-type]


def unrelated(snapshot: Snapshot, new: Iterable[Item]) -> set[int]:
    """Returns the ids of the items that none of the new ones is related to.

    This is the slow part of learning into a large persona, and can be done before the transaction.
    """
    handles = frozenset[Hashable]().union(*(item.handles for item in new))
    return {item.id for item in snapshot.each_item() if handles.isdisjoint(item.handles)}


def shares_a_quote(new: Item, old: Item) -> bool:
    """Whether the first quote of `new` overlaps a quote that `old` has from the same message."""
    first = new.evidence[0]
    return any(source.message_id == first.message_id and overlap(source.quote, first.quote) for source in old.evidence)


def repeats_it(new: Item, old: Item) -> bool:
    """Whether `new` only says again what `old` says."""
    names_other_days = new.date_note and days_in(new.date_note) != days_in(old.date_note)
    if names_other_days and (old.date_note or new.type == "event"):
        return False
    if new.type == "event" or old.type == "event":
        return new.wording == old.wording and abs(new.valid_from - old.valid_from) < DAY / 2
    if new.origin == "verbatim" or old.origin == "verbatim":
        return new.wording in old.handles or old.wording in new.handles
    return new.wording == old.wording


def _says_again(new: Item, old: Item, correction: Item) -> bool:
    """Whether `new` has what the correction took out of `old`, and is from the same words or mostly has them."""
    new_words = stem_prefixes(new.text)
    old_words = stem_prefixes(old.text)
    taken_out = old_words - stem_prefixes(correction.text)
    if not shares_a_quote(new, old):
        return bool(taken_out) and taken_out <= new_words and 2 * len(old_words & new_words) > len(old_words)

    if old.origin != "verbatim":
        return False
    return not taken_out or not taken_out.isdisjoint(new_words | stem_prefixes(new.evidence[0].quote))
