"""One scope's index at one revision, and how it catches up with SQL."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
from propcache import cached_property
from sqlalchemy import Row

from memlane_memory.index.layout import Layout
from memlane_memory.index.postings import Postings
from memlane_memory.index.tables import ColumnTable, Derives, PartTable, objects
from memlane_memory.priority import with_pauses
from memlane_memory.protocols import Bools, Floats, Ints
from memlane_memory.store import items, passages, removals, summaries, vectors
from memlane_memory.store.items import USER, Item
from memlane_memory.store.passages import Trait
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.summaries import Summary
from memlane_memory.text.mentions import days_in
from memlane_memory.text.private_terms import clauses_with_terms
from memlane_memory.values.views import BY_ASSISTANT

_NUMERIC_COLUMNS = {
    "id": np.int64, "revision": np.int64, "message_id": np.int64, "conversation_id": np.int64, "traits": np.int32,
    "tokens": np.int32, "first_day": np.int32, "last_day": np.int32, "created_at": np.float64, "utc_offset": np.int32,
}  # fmt: skip
"""The columns of passages that are copied from SQL as they are, with their types."""
_NOVELTY_WINDOW = 40
"""A passage's novelty is compared with that of about this many passages on either side."""


@dataclass(frozen=True, eq=False)
class Snapshot(Derives):
    scope_id: int
    revision: int = 0
    passages: ColumnTable = field(default_factory=ColumnTable)
    items: ColumnTable = field(default_factory=ColumnTable)
    topics: ColumnTable = field(default_factory=ColumnTable)
    summaries: ColumnTable = field(default_factory=ColumnTable)
    postings: Postings = field(default_factory=Postings)
    speakers: tuple[str, ...] = ("",)
    """The names that messages carry. A passage's `speaker` is a place in this list."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.passages)

    @cached_property
    def mean_length(self) -> float:
        return max(float(self.passages["length"].mean()), 1)

    @cached_property
    def novelty(self) -> Floats:
        """For each passage, how many of its clues were new, relative to what is usual at that point of the history."""
        new_clues = np.bincount(self.postings.firsts(), minlength=len(self.passages))
        totals = np.concatenate([[0], np.cumsum(new_clues)])
        rows = np.arange(len(new_clues))
        low = np.maximum(rows - _NOVELTY_WINDOW, 0)
        high = np.minimum(rows + _NOVELTY_WINDOW, len(new_clues))
        moving_average = (totals[high] - totals[low]) / (high - low)
        relative: Floats = new_clues / (moving_average + 0.5)
        return relative

    @cached_property
    def perishable(self) -> dict[int, list[Item]]:
        """The items that were superseded or have an expiry, by the id of each message that they came from."""
        by_message = defaultdict(list)
        for item in self._items_where("perishable"):
            for source in item.evidence:
                by_message[source.message_id].append(item)
        return dict(by_message)

    @cached_property
    def clauses(self) -> PartTable:
        return self.passages.derived("clauses", lambda: PartTable.of(self.passages))

    @cached_property
    def cues(self) -> PartTable:
        return self.items.derived("cues", lambda: PartTable.of(self.items))

    @cached_property
    def answered(self) -> Ints:
        """For each passage, the row of the user's last passage up to it in the same session, or -1."""
        return self.layout.answering(self.passages)

    @cached_property
    def by_person(self) -> Bools:
        """Whether a person said each passage. In a chat between people, one of them has the assistant's role."""
        by_person: Bools = self.passages["by_user"] | (self.passages["speaker"] > 0)
        return by_person

    @cached_property
    def own_words(self) -> Bools:
        """Whether each passage is the user's and not pasted."""
        is_typed = (self.passages["traits"] & Trait.PASTED) == 0
        own_words: Bools = self.passages["by_user"] & is_typed
        return own_words

    @cached_property
    def has_facts(self) -> Bools:
        """Whether the extractor has taken a fact from each passage's message."""

        def sources() -> Ints:
            facts = (item for item in self.all_items if not item.is_literal)
            return np.array([source.message_id for item in facts for source in item.evidence], np.int64)

        return np.isin(self.passages["message_id"], self.items.derived("sources of facts", sources))

    @cached_property
    def distilled(self) -> Bools:
        """Whether the extractor has read each passage: it has filed or quoted it, or a later one of its session."""
        is_filed = self.has_facts | (self.passages["topic_id"] > 0)
        layout = self.layout
        last_filed = np.full(layout.session.max() + 1, -1)
        np.maximum.at(last_filed, layout.session[is_filed], layout.place[is_filed])
        distilled: Bools = layout.place <= last_filed[layout.session]
        return distilled

    @cached_property
    def item_sources(self) -> Ints:
        """For each item, the row of the passage in which it was first said, or -1."""
        message_ids = self.items["message_id"]
        first = self.layout.message_ids.searchsorted(message_ids)
        count = self.layout.message_ids.searchsorted(message_ids, "right") - first
        sources = np.where(count > 0, self.layout.by_message.take(first, mode="clip"), -1)

        # If the message has several passages, prefer the one that holds the item's quote.
        is_ambiguous = (count > 1) & ~self.items["literal"]
        for place in np.flatnonzero(is_ambiguous).tolist():
            quote = self.items["item"][place].evidence[0].quote
            rows = self.layout.by_message[first[place] : first[place] + count[place]].tolist()
            quoted_rows = (row for row in rows if quote in self.passages["text"][row])
            sources[place] = next(quoted_rows, rows[0])
        return sources

    def items_from(self, message_id: int) -> Sequence[Item]:
        """Returns the items for which the message is evidence."""

        def by_message() -> dict[int, list[Item]]:
            grouped = defaultdict(list)
            for item in self.all_items:
                for source_id in {source.message_id for source in item.evidence}:
                    grouped[source_id].append(item)
            return grouped

        return self.items.derived("by message", by_message).get(message_id, ())

    def facts_in(self, row: int) -> list[Item]:
        """Returns the items whose quotes stand in the passage."""
        text = self.passages["text"][row]
        items = self.items_from(self.passages["message_id"].item(row))
        return [item for item in items if any(source.quote in text for source in item.evidence)]

    def each_item(self, *, newest_first: bool = False) -> Iterator[Item]:
        """Yields all items, and pauses for requests on the way."""
        return with_pauses(reversed(self.all_items) if newest_first else self.all_items)

    @cached_property
    def fiction(self) -> frozenset[int]:
        """The ids of the messages that belong to a story."""
        is_fiction = (self.passages["traits"] & Trait.FICTION) > 0
        from_passages = self.passages["message_id"][is_fiction].tolist()
        from_items = [source.message_id for item in self._items_where("fiction") for source in item.evidence]
        return frozenset([*from_passages, *from_items])

    def outside(self, project: str) -> frozenset[int]:
        """Returns the ids of the messages that belong to some other project."""

        def message_ids() -> frozenset[int]:
            projects = self.passages["project"]
            is_outside = projects.astype(bool) & (projects != project)
            return frozenset(self.passages["message_id"][is_outside].tolist())

        return self.passages.derived(("outside", project), message_ids)

    @cached_property
    def is_action(self) -> Bools:
        is_action: Bools = (self.passages["traits"] & Trait.ACTION) > 0
        return is_action

    def _items_where(self, column: str) -> Iterable[Item]:
        """Returns the items for which a boolean column is true. An empty table does not have the column."""
        if not len(self.items):
            return ()
        selected: Iterable[Item] = self.items["item"][self.items[column]]
        return selected

    def is_group(self, asker: str) -> bool:
        """Whether more than one named person has spoken, counting the one who asks."""
        people = self._people
        if asker:
            people = people | {asker.casefold()}
        return len(people) > 1

    @cached_property
    def _people(self) -> frozenset[str]:
        """The casefolded names on the user's side of the chats."""
        if len(self.speakers) <= 1 or not len(self.passages):
            return frozenset()
        places = np.unique(self.passages["speaker"][self.passages["by_user"]])
        return frozenset(self.speakers[place].casefold() for place in places if place)

    @property
    def has_unused_names(self) -> bool:
        """Whether `speakers` has a name that no passage carries any more."""
        if len(self.speakers) == 1:
            return False
        if not len(self.passages):
            return True
        passage_counts = np.bincount(self.passages["speaker"], minlength=len(self.speakers))
        return not passage_counts[1:].all()

    @cached_property
    def nbytes(self) -> int:
        """An estimate of the RAM that the snapshot takes."""
        texts = 0
        if len(self.passages):
            texts = 200 * len(self.passages) + 6 * int(self.passages["tokens"].sum())
        # The vectors of parts are held as bytes, as a table, and as floats.
        parts = 6 * sum(int(table["part_bytes"].sum()) for table in (self.passages, self.items) if len(table))
        tables = self.passages.nbytes + self.items.nbytes + self.topics.nbytes + parts
        items_and_summaries = 1200 * (len(self.items) + len(self.summaries))
        return 10_000 + tables + texts + self.postings.nbytes + items_and_summaries

    @property
    def all_items(self) -> list[Item]:
        return list(self.items["item"]) if len(self.items) else []

    def summary(self, conversation_id: int) -> str:
        if not len(self.summaries):
            return ""
        texts = self.summaries["text"][self.summaries["conversation_id"] == conversation_id]
        return str(next(iter(texts), ""))

    def item(self, item_id: int | None) -> Item | None:
        if not item_id:
            return None
        rows = self.items.rows_of([item_id]).tolist()
        return self.items["item"][rows[0]] if rows else None

    def caught_up(self, tx: ScopeTransaction, embedder: str, *, items_only: bool = False) -> "Snapshot":
        """Returns a snapshot at the transaction's revision. Only what has changed since this one is read."""
        if tx.revision <= self.revision:
            return self
        removed = removals.since(tx, self.revision) if self.revision else {}

        known_passages = self.passages
        postings = self.postings
        if "passages" in removed and not items_only:
            kept = self.passages.remaining(removed["passages"])
            known_passages = self.passages.taken(kept)
            postings = postings.only(kept, len(self.passages))

        speakers = {name: place for place, name in enumerate(self.speakers)}
        batches = () if items_only else passages.changed(tx, self.revision)
        changed_passages, clues = _passage_table(tx, batches, embedder, speakers)
        updated_passages = known_passages.updated(changed_passages)
        # New passages have the highest ids, so their clues come last.
        added = len(updated_passages) - len(known_passages)
        new_clues = clues[len(clues) - added :]

        changed_items = _item_table(tx, items.changed(tx, self.revision), embedder)
        changed_topics = _topic_table(tx, vectors.changed_topics(tx, self.revision), embedder)
        changed_summaries = _summary_table([] if items_only else summaries.changed(tx, self.revision))

        def updated(table: ColumnTable, name: str, changes: ColumnTable) -> ColumnTable:
            if name in removed:
                table = table.taken(table.remaining(removed[name]))
            return table.updated(changes)

        return Snapshot(
            scope_id=self.scope_id,
            revision=tx.revision,
            passages=updated_passages,
            items=updated(self.items, "items", changed_items),
            topics=updated(self.topics, "topics", changed_topics),
            summaries=updated(self.summaries, "summaries", changed_summaries),
            postings=postings.with_rows(len(known_passages), new_clues),
            speakers=tuple(speakers),
        )


def _passage_table(
    tx: ScopeTransaction, batches: Iterable[Sequence[Row[*tuple[Any, ...]]]], embedder: str, speakers: dict[str, int]
) -> tuple[ColumnTable, list[bytes]]:
    """Returns the rows as a table in the order of their ids, and each row's packed clues.

    Each batch is converted by itself, so that no step keeps the interpreter's lock for long.
    """
    tables = []
    clues = []
    for rows in batches:
        batch_table, batch_clues = _passage_batch(tx, rows, embedder, speakers)
        tables.append(batch_table)
        clues += batch_clues
    if not tables:
        return ColumnTable(), []

    table = ColumnTable.joined(tables)
    tables.clear()
    order = np.argsort(table["id"])
    return table.taken(order), [clues[row] for row in order.tolist()]


def _passage_batch(
    tx: ScopeTransaction, rows: Sequence[Row[*tuple[Any, ...]]], embedder: str, speakers: dict[str, int]
) -> tuple[ColumnTable, list[bytes]]:
    """Returns the rows as a table, and each row's packed clues. New names are added to `speakers`."""
    transposed = zip(*rows, strict=True)
    stored = dict(zip(rows[0]._fields, transposed, strict=True))
    codec = tx.codec
    clues = [codec.open(sealed) for sealed in stored["clues"]]
    speaker_places = [speakers.setdefault(codec.open_text(name), len(speakers)) for name in stored["name"]]

    columns = {name: np.array(stored[name], dtype) for name, dtype in _NUMERIC_COLUMNS.items()}
    columns |= {
        "topic_id": np.array([topic or 0 for topic in stored["topic_id"]], np.int64),
        "role": objects([sys.intern(role) for role in stored["role"]]),
        "by_user": np.array([role not in BY_ASSISTANT for role in stored["role"]]),
        "project": objects([sys.intern(project) for project in stored["project"]]),
        "speaker": np.array(speaker_places),
        "length": np.array([len(packed) // 4 for packed in clues], np.float32),
        "text": objects([codec.open_text(text) for text in stored["text"]]),
        "date_note": objects([codec.open_text(note) for note in stored["date_note"]]),
    }
    columns["private_terms"] = clauses_with_terms(columns["text"].tolist(), clues)
    columns |= _parts(tx, zip(stored["clause_vectors"], stored["embedder"], strict=True), embedder)

    sealed_vectors = zip(stored["vector"], stored["embedder"], strict=True)
    codes = [_vector(tx, sealed, made_by, embedder) for sealed, made_by in sealed_vectors]
    return ColumnTable.of(columns, codes), clues


def _item_table(
    tx: ScopeTransaction, changed: Sequence[tuple[Item, Row[*tuple[Any, ...]]]], embedder: str
) -> ColumnTable:
    if not changed:
        return ColumnTable()
    loaded = [item for item, _ in changed]
    days = [_days_of(item) for item in loaded]
    columns = {
        "id": np.array([item.id for item in loaded], np.int64),
        "item": objects(loaded),
        "current": np.array([item.status == "current" for item in loaded]),
        "fixed": np.array([item.fixed for item in loaded]),
        "fiction": np.array([item.fiction for item in loaded]),
        "project": objects([sys.intern(item.project) for item in loaded]),
        "own": np.array([(item.subject == USER or item.type == "rule") and not item.claim for item in loaded]),
        "private": np.array([bool(item.private) for item in loaded]),
        "cleared": np.array([item.is_literal and item.private is False for item in loaded]),
        "literal": np.array([item.is_literal for item in loaded]),
        "ending": np.array([item.is_ending for item in loaded]),
        "type": np.array([item.type for item in loaded], "U12"),
        "predicate": objects([sys.intern(item.predicate) for item in loaded]),
        "message_id": np.array([item.evidence[0].message_id for item in loaded], np.int64),
        "successor_id": np.array([item.successor_id or 0 for item in loaded], np.int64),
        "dated": np.array([bool(item.date_note) for item in loaded]),
        "scheduled": np.array([item.days is not None and item.type != "rule" for item in loaded]),
        "repeats": np.array([bool(item.repeats) for item in loaded]),
        "listed": np.array([bool(item.list) for item in loaded]),
        "first_day": np.array([first.toordinal() for first, _ in days], np.int32),
        "last_day": np.array([last.toordinal() for _, last in days], np.int32),
        "rule": np.array([item.type == "rule" for item in loaded]),
        "followed": np.array([item.is_followed for item in loaded]),
        "perishable": np.array([item.status == "superseded" or item.expires_at is not None for item in loaded]),
        "importance": np.array([item.importance for item in loaded]),
        "valid_from": np.array([item.valid_from for item in loaded]),
        "expires_at": np.array([np.inf if item.pinned else item.expires_at or np.inf for item in loaded]),
    }
    columns |= _parts(tx, ((row.cue_vector, row.embedder) for _, row in changed), embedder)
    return ColumnTable.of(columns, [_vector(tx, row.vector, row.embedder, embedder) for _, row in changed])


def _days_of(item: Item) -> tuple[date, date]:
    """Returns the first and last day on which the item happens or that its note names, or else the day it was said."""
    return item.days or days_in(item.date_note) or (item.day_said, item.day_said)


def _summary_table(changed: Sequence[Summary]) -> ColumnTable:
    columns = {
        "id": np.array([summary.id for summary in changed], np.int64),
        "conversation_id": np.array([summary.conversation_id for summary in changed], np.int64),
        "text": objects([summary.text for summary in changed]),
    }
    no_vectors = [b""] * len(changed)
    return ColumnTable.of(columns, no_vectors)


def _topic_table(tx: ScopeTransaction, rows: Sequence[Row[*tuple[Any, ...]]], embedder: str) -> ColumnTable:
    columns = {"id": np.array([row.id for row in rows], np.int64)}
    return ColumnTable.of(columns, [_vector(tx, row.vector, row.embedder, embedder) for row in rows])


def _parts(tx: ScopeTransaction, stored: Iterable[tuple[bytes | None, str]], embedder: str) -> dict[str, Any]:
    """Returns the columns that a `PartTable` is made of. Each row's vectors are stored one after another."""
    opened = [_vector(tx, sealed, made_by, embedder) for sealed, made_by in stored]
    return {"part_vectors": objects(opened), "part_bytes": np.array([len(codes) for codes in opened], np.int32)}


def _vector(tx: ScopeTransaction, sealed: bytes | None, made_by: str, embedder: str) -> bytes:
    """Returns a stored vector's bytes, or empty bytes if there is none or another embedder made it."""
    return tx.codec.open(sealed) if sealed and made_by == embedder else b""
