"""One scope's index at one revision, and how it catches up with SQL."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from operator import itemgetter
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
from memlane_memory.text.dates import local_day
from memlane_memory.text.mentions import days_in
from memlane_memory.text.private_terms import clauses_with_terms

_NUMBERS = {
    "id": np.int64, "revision": np.int64, "message_id": np.int64, "conversation_id": np.int64, "traits": np.int32,
    "tokens": np.int32, "first_day": np.int32, "last_day": np.int32, "created_at": np.float64, "utc_offset": np.int32,
}  # fmt: skip
_NOVELTY_WINDOW = 40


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
        """By passage, how many of its clues were new, against what is usual at that point of the history."""
        counts = np.bincount(self.postings.firsts(), minlength=len(self.passages))
        totals, rows = np.concatenate([[0], np.cumsum(counts)]), np.arange(len(counts))
        low, high = np.maximum(rows - _NOVELTY_WINDOW, 0), np.minimum(rows + _NOVELTY_WINDOW, len(counts))
        relative: Floats = counts / ((totals[high] - totals[low]) / (high - low) + 0.5)
        return relative

    @cached_property
    def perishable(self) -> dict[int, list[Item]]:
        """By message, the items from it that were superseded or have an expiry."""
        found = defaultdict(list)
        for item in self.items["item"][self.items["perishable"]] if len(self.items) else ():
            for source in item.evidence:
                found[source.message_id].append(item)
        return dict(found)

    @cached_property
    def clauses(self) -> PartTable:
        return self.passages.derived("clauses", lambda: PartTable.of(self.passages))

    @cached_property
    def cues(self) -> PartTable:
        return self.items.derived("cues", lambda: PartTable.of(self.items))

    @cached_property
    def answered(self) -> Ints:
        """By passage, the user's last passage up to it in the same session, or -1."""
        return self.layout.answering(self.passages)

    @cached_property
    def by_person(self) -> Bools:
        """By passage, whether a person said it. In a chat between people, one of them has the assistant's role."""
        by_person: Bools = self.passages["by_user"] | (self.passages["speaker"] > 0)
        return by_person

    @cached_property
    def own_words(self) -> Bools:
        """By passage, whether it is the user's and not pasted."""
        own: Bools = self.passages["by_user"] & (self.passages["traits"] & Trait.PASTED.value == 0)
        return own

    @cached_property
    def has_facts(self) -> Bools:
        """By passage, whether the extractor has taken a fact from its message."""

        def sources() -> Ints:
            facts = (item for item in self.all_items if not item.is_literal)
            return np.array([source.message_id for item in facts for source in item.evidence], np.int64)

        return np.isin(self.passages["message_id"], self.items.derived("sources of facts", sources))

    @cached_property
    def distilled(self) -> Bools:
        """By passage, whether the extractor has read it: it has filed or quoted this or a later one of its session."""
        is_filed = self.has_facts | (self.passages["topic_id"] > 0)
        layout = self.layout
        last_filed = np.full(layout.session.max() + 1, -1)
        np.maximum.at(last_filed, layout.session[is_filed], layout.place[is_filed])
        distilled: Bools = layout.place <= last_filed[layout.session]
        return distilled

    @cached_property
    def item_sources(self) -> Ints:
        """By item, the row of the passage in which it was first said, or -1."""
        message_ids = self.items["message_id"]
        first = self.layout.message_ids.searchsorted(message_ids)
        count = self.layout.message_ids.searchsorted(message_ids, "right") - first
        sources = np.where(count > 0, self.layout.by_message.take(first, mode="clip"), -1)
        for place in np.flatnonzero((count > 1) & ~self.items["literal"]).tolist():
            quote = self.items["item"][place].evidence[0].quote
            rows = self.layout.by_message[first[place] : first[place] + count[place]].tolist()
            sources[place] = next((row for row in rows if quote in self.passages["text"][row]), rows[0])
        return sources

    def items_from(self, message_id: int) -> Sequence[Item]:
        """Returns the items for which the message is evidence."""

        def by_message() -> dict[int, list[Item]]:
            found = defaultdict(list)
            for item in self.all_items:
                for source in {source.message_id for source in item.evidence}:
                    found[source].append(item)
            return found

        return self.items.derived("by message", by_message).get(message_id, ())

    def each_item(self, *, newest_first: bool = False) -> Iterator[Item]:
        """Yields all items, and pauses for requests on the way."""
        return with_pauses(reversed(self.all_items) if newest_first else self.all_items)

    @cached_property
    def fiction(self) -> frozenset[int]:
        """The messages that belong to a story."""
        told = self.passages["message_id"][self.passages["traits"] & Trait.FICTION.value > 0].tolist()
        of_items = self.items["item"][self.items["fiction"]] if len(self.items) else ()
        return frozenset([*told, *(source.message_id for item in of_items for source in item.evidence)])

    def is_group(self, asker: str) -> bool:
        return len(self._people.union(filter(None, [asker.casefold()]))) > 1

    @cached_property
    def _people(self) -> frozenset[str]:
        places = (
            np.unique(self.passages["speaker"][self.passages["by_user"]])
            if len(self.speakers) > 1 and len(self.passages)
            else ()
        )
        return frozenset(self.speakers[place].casefold() for place in places if place)

    @cached_property
    def nbytes(self) -> int:
        texts = 0
        if len(self.passages):
            texts = 200 * len(self.passages) + 6 * int(self.passages["tokens"].sum())
        # The vectors of parts are held as bytes, as a table, and as floats.
        parts = 6 * sum(int(table["part_bytes"].sum()) for table in (self.passages, self.items) if len(table))
        tables = self.passages.nbytes + self.items.nbytes + self.topics.nbytes + parts
        return 10_000 + tables + texts + self.postings.nbytes + 1200 * (len(self.items) + len(self.summaries))

    @property
    def all_items(self) -> list[Item]:
        return list(self.items["item"]) if len(self.items) else []

    def summary(self, conversation_id: int) -> str:
        texts = (
            self.summaries["text"][self.summaries["conversation_id"] == conversation_id] if len(self.summaries) else ()
        )
        return str(next(iter(texts), ""))

    def item(self, item_id: int | None) -> Item | None:
        rows = self.items.rows_of([item_id]).tolist() if item_id else []
        return self.items["item"][rows[0]] if rows else None

    def caught_up(self, tx: ScopeTransaction, embedder: str, *, items_only: bool = False) -> "Snapshot":
        if tx.revision <= self.revision:
            return self
        removed = removals.since(tx, self.revision) if self.revision else {}
        known, postings = self.passages, self.postings
        if "passages" in removed and not items_only:
            kept = known.remaining(removed["passages"])
            known, postings = known.taken(kept), postings.only(kept, len(known))
        speakers = {name: place for place, name in enumerate(self.speakers)}
        rows = [] if items_only else sorted(passages.changed(tx, self.revision), key=itemgetter(0))
        changes, clues = _passage_table(tx, rows, embedder, speakers)
        updated = known.updated(changes)
        added, changed_items = len(updated) - len(known), items.changed(tx, self.revision)

        def others(table: ColumnTable, name: str, changed: ColumnTable) -> ColumnTable:
            return (table.taken(table.remaining(removed[name])) if name in removed else table).updated(changed)

        return Snapshot(
            self.scope_id,
            tx.revision,
            updated,
            others(self.items, "items", _item_table(tx, changed_items, embedder)),
            others(self.topics, "topics", _topic_table(tx, vectors.changed_topics(tx, self.revision), embedder)),
            others(
                self.summaries, "summaries", _summary_table([] if items_only else summaries.changed(tx, self.revision))
            ),
            postings.with_rows(len(known), clues[len(clues) - added :]),
            tuple(speakers),
        )


def _passage_table(
    tx: ScopeTransaction, rows: Sequence[Row[*tuple[Any, ...]]], embedder: str, speakers: dict[str, int]
) -> tuple[ColumnTable, list[bytes]]:
    if not rows:
        return ColumnTable(), []
    stored = dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True))
    codec = tx.codec
    clues = [codec.open(some) for some in stored["clues"]]
    columns = {name: np.array(stored[name], kind) for name, kind in _NUMBERS.items()} | {
        "topic_id": np.array([topic or 0 for topic in stored["topic_id"]], np.int64),
        "role": objects([sys.intern(role) for role in stored["role"]]),
        "by_user": np.array([role != "assistant" for role in stored["role"]]),
        "speaker": np.array([speakers.setdefault(codec.open_text(name), len(speakers)) for name in stored["name"]]),
        "length": np.array([len(some) // 4 for some in clues], np.float32),
        "text": objects([codec.open_text(text) for text in stored["text"]]),
        "date_note": objects([codec.open_text(note) for note in stored["date_note"]]),
    }
    columns["private_terms"] = clauses_with_terms(columns["text"].tolist(), clues)
    columns |= _parts(tx, zip(stored["clause_vectors"], stored["embedder"], strict=True), embedder)
    made = zip(stored["vector"], stored["embedder"], strict=True)
    return ColumnTable.of(columns, [_vector(tx, vector, by, embedder) for vector, by in made]), clues


def _item_table(
    tx: ScopeTransaction, changed: Sequence[tuple[Item, Row[*tuple[Any, ...]]]], embedder: str
) -> ColumnTable:
    if not changed:
        return ColumnTable()
    found = [item for item, _ in changed]
    days = [_days_of(item) for item in found]
    columns = {
        "id": np.array([item.id for item in found], np.int64),
        "item": objects(found),
        "current": np.array([item.status == "current" for item in found]),
        "fixed": np.array([item.fixed for item in found]),
        "fiction": np.array([item.fiction for item in found]),
        "own": np.array([(item.subject == USER or item.type == "rule") and not item.claim for item in found]),
        "private": np.array([bool(item.private) for item in found]),
        "cleared": np.array([item.is_literal and item.private is False for item in found]),
        "literal": np.array([item.is_literal for item in found]),
        "ending": np.array([item.is_ending for item in found]),
        "type": np.array([item.type for item in found], "U12"),
        "predicate": objects([sys.intern(item.predicate) for item in found]),
        "message_id": np.array([item.evidence[0].message_id for item in found], np.int64),
        "successor_id": np.array([item.successor_id or 0 for item in found], np.int64),
        "dated": np.array([bool(item.date_note) for item in found]),
        "first_day": np.array([first.toordinal() for first, _ in days], np.int32),
        "last_day": np.array([last.toordinal() for _, last in days], np.int32),
        "rule": np.array([item.type == "rule" for item in found]),
        "followed": np.array([item.is_followed for item in found]),
        "perishable": np.array([item.status == "superseded" or item.expires_at is not None for item in found]),
        "importance": np.array([item.importance for item in found]),
        "valid_from": np.array([item.valid_from for item in found]),
        "expires_at": np.array([np.inf if item.pinned else item.expires_at or np.inf for item in found]),
    }
    columns |= _parts(tx, ((row.cue_vector, row.embedder) for _, row in changed), embedder)
    return ColumnTable.of(columns, [_vector(tx, row.vector, row.embedder, embedder) for _, row in changed])


def _days_of(item: Item) -> tuple[date, date]:
    """Returns the first and last day that the item's date note names, or else the day on which it was said."""
    said = local_day(item.valid_from, item.utc_offset)
    return days_in(item.date_note) or (said, said)


def _summary_table(changed: Sequence[Summary]) -> ColumnTable:
    columns = {
        name: np.array([getattr(each, name) for each in changed], np.int64) for name in ("id", "conversation_id")
    }
    return ColumnTable.of(columns | {"text": objects([each.text for each in changed])}, [b""] * len(changed))


def _topic_table(tx: ScopeTransaction, rows: Sequence[Row[*tuple[Any, ...]]], embedder: str) -> ColumnTable:
    columns = {"id": np.array([row.id for row in rows], np.int64)}
    return ColumnTable.of(columns, [_vector(tx, row.vector, row.embedder, embedder) for row in rows])


def _parts(tx: ScopeTransaction, stored: Iterable[tuple[bytes | None, str]], embedder: str) -> dict[str, Any]:
    """Returns the columns that a `PartTable` is made of. Each row's vectors are stored one after another."""
    opened = [_vector(tx, sealed, made_by, embedder) for sealed, made_by in stored]
    return {"part_vectors": objects(opened), "part_bytes": np.array([len(each) for each in opened], np.int32)}


def _vector(tx: ScopeTransaction, sealed: bytes | None, made_by: str, embedder: str) -> bytes:
    return tx.codec.open(sealed) if sealed and made_by == embedder else b""
