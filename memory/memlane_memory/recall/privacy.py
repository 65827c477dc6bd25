"""Tells what the user would not want raised unasked. Where the extractor has not said, code errs toward private."""

from functools import cache

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats
from memlane_memory.recall.fit import Fit, chance
from memlane_memory.store.items import Item
from memlane_memory.text.clues import clues_of, hashed
from memlane_memory.text.language import listed_languages

HARMLESS = 0.35
"""Up to this chance of being private, something is recalled like anything else."""
_HARMLESS_IF_PASSING = 0.75
_BEARING_IF_SURE = 0.65


def is_withheld(private: float, bearing: float) -> bool:
    """The likelier it is to be private, the likelier the request has to be about it."""
    return bool(bearing < _BEARING_IF_SURE * (private - HARMLESS) / (1 - HARMLESS))


def private_passages(snapshot: Snapshot, fit: Fit) -> Floats:
    """By row, the chance that it is private. A reply to something private tells of it too."""

    def find() -> Floats:
        passages, layout = snapshot.passages, snapshot.layout
        private: Floats = chance(fit.of_rows("private", passages)) * (passages["by_user"] | (passages["speaker"] > 0))
        private[snapshot.postings.find(hashed(_private_clues()))[1]] = 1
        told = snapshot.items["item"][snapshot.items["private"]] if len(snapshot.items) else ()
        private[layout.rows_of_messages([source.message_id for item in told for source in item.evidence])] = 1
        asked = layout.answering(passages)
        replies = np.flatnonzero((asked >= 0) & ~passages["by_user"] & (passages["speaker"] == 0))
        private[replies] = np.maximum(private[replies], private[asked[replies]])
        return private

    return snapshot.derived(("private", fit), find)


def private_item(item: Item, snapshot: Snapshot, fit: Fit) -> float:
    if item.private is not None:
        return float(item.private)
    if has_private_word(item.text):
        return 1
    chances = snapshot.derived(("private items", fit), lambda: chance(fit.of_rows("private", snapshot.items)))
    return float(chances[snapshot.items.rows_of([item.id])].max(initial=0))


def harmless_up_to(item: Item) -> float:
    """What will soon pass, such as a sprain, reads a little like a diagnosis, and bears on every plan meanwhile."""
    return _HARMLESS_IF_PASSING if item.expires_at else HARMLESS


def has_private_word(text: str) -> bool:
    return not _private_clues().isdisjoint(clues_of(text[:2000]).exact)


@cache
def _private_clues() -> frozenset[str]:
    return frozenset(clue for each in listed_languages() for clue in clues_of(each.lists.get("private", "")).exact)
