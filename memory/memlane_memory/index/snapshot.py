"""One scope's index at one revision, and how it catches up with SQL."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from propcache import cached_property
from sqlalchemy import Row

from memlane_memory.index.column_table import ColumnTable, objects
from memlane_memory.index.layout import Layout
from memlane_memory.index.postings import Postings
from memlane_memory.ports import Floats
from memlane_memory.store import items, passages, removals, summaries, vectors
from memlane_memory.store.items import USER, Item
from memlane_memory.store.passages import Trait
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.summaries import Summary

T = TypeVar("T")

_NUMBERS = {
    "id": np.int64, "revision": np.int64, "message_id": np.int64, "conversation_id": np.int64, "traits": np.int32,
    "tokens": np.int32, "first_day": np.int32, "last_day": np.int32, "created_at": np.float64, "utc_offset": np.int32,
}  # fmt: skip
_NOVELTY_WINDOW = 40


@dataclass(frozen=True, eq=False)
class Snapshot:
    scope_id: int
    revision: int = 0
    passages: ColumnTable = field(default_factory=ColumnTable)
    items: ColumnTable = field(default_factory=ColumnTable)
    cues: ColumnTable = field(default_factory=ColumnTable)
    """The vector of each item's cues, in the same row."""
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
    def by_first_source(self) -> dict[int, list[Item]]:
        found = defaultdict(list)
        for item in self.all_items:
            found[item.evidence[0].message_id].append(item)
        return dict(found)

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
        texts = int(200 * len(self.passages) + 6 * self.passages["tokens"].sum()) if len(self.passages) else 0
        tables = self.passages.nbytes + self.items.nbytes + self.cues.nbytes + self.topics.nbytes
        return 10_000 + tables + texts + self.postings.nbytes + 1200 * (len(self.items) + len(self.summaries))

    @property
    def all_items(self) -> list[Item]:
        return list(self.items["item"]) if len(self.items) else []

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """For what a higher layer works out of this snapshot alone."""
        if key not in self._derived:
            self._derived[key] = make()
        found: T = self._derived[key]
        return found

    @cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}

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
            others(self.cues, "items", _vector_table(tx, [row for _, row in changed_items], "cue_vector", embedder)),
            others(
                self.topics, "topics", _vector_table(tx, vectors.changed_topics(tx, self.revision), "vector", embedder)
            ),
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
    made = zip(stored["vector"], stored["embedder"], strict=True)
    return ColumnTable.of(columns, [_vector(tx, vector, by, embedder) for vector, by in made]), clues


def _item_table(
    tx: ScopeTransaction, changed: Sequence[tuple[Item, Row[*tuple[Any, ...]]]], embedder: str
) -> ColumnTable:
    if not changed:
        return ColumnTable()
    found = [item for item, _ in changed]
    columns = {
        "id": np.array([item.id for item in found], np.int64),
        "item": objects(found),
        "current": np.array([item.status == "current" for item in found]),
        "fixed": np.array([item.fixed for item in found]),
        "fiction": np.array([item.fiction for item in found]),
        "own": np.array([(item.subject == USER or item.type == "rule") and not item.claim for item in found]),
        "private": np.array([bool(item.private) for item in found]),
        "rule": np.array([item.type == "rule" for item in found]),
        "perishable": np.array([item.status == "superseded" or item.expires_at is not None for item in found]),
        "importance": np.array([item.importance for item in found]),
        "valid_from": np.array([item.valid_from for item in found]),
        "expires_at": np.array([np.inf if item.pinned else item.expires_at or np.inf for item in found]),
    }
    return ColumnTable.of(columns, [_vector(tx, row.vector, row.embedder, embedder) for _, row in changed])


def _summary_table(changed: Sequence[Summary]) -> ColumnTable:
    columns = {
        name: np.array([getattr(each, name) for each in changed], np.int64) for name in ("id", "conversation_id")
    }
    return ColumnTable.of(columns | {"text": objects([each.text for each in changed])}, [b""] * len(changed))


def _vector_table(
    tx: ScopeTransaction, rows: Sequence[Row[*tuple[Any, ...]]], column: str, embedder: str
) -> ColumnTable:
    columns = {"id": np.array([row.id for row in rows], np.int64)}
    return (
        ColumnTable.of(columns, [_vector(tx, getattr(row, column), row.embedder, embedder) for row in rows])
        if rows
        else ColumnTable()
    )


def _vector(tx: ScopeTransaction, sealed: bytes | None, made_by: str, embedder: str) -> bytes:
    return tx.codec.open(sealed) if sealed and made_by == embedder else b""
