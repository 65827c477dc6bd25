"""Search for people: by words and meaning alone, with no budget and no guess at what a reply needs."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.manage import browsing
from memlane_memory.manage.item_lists import IsPrivate, matching
from memlane_memory.memories.episodic import searching as episodic
from memlane_memory.memories.terms import Meaning, SearchTerms
from memlane_memory.store import messages
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.views import Filter, Hit, iso

_WORTH_SHOWING = 0.22


def hits_for(
    tx: ScopeTransaction,
    snapshot: Snapshot,
    terms: SearchTerms,
    meaning: Meaning | None,
    wanted: Filter,
    is_private: IsPrivate,
    limit: int,
) -> list[Hit]:
    hits = (
        _items(matching(tx, snapshot, wanted, is_private), snapshot, terms, meaning) if wanted.type != "message" else []
    )
    if wanted.type in (None, "message") and len(snapshot.passages) and not wanted.metadata:
        hits += _messages(tx, snapshot, terms, meaning, wanted, limit)
    return sorted((hit for hit in hits if hit.score >= _WORTH_SHOWING), key=lambda hit: -hit.score)[:limit]


def _items(found: Iterable[Item], snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None) -> list[Hit]:
    likeness: dict[int, float] = {}
    if meaning and len(snapshot.items):
        scores = np.clip(meaning.scale.likeness(snapshot.items.all_cosines(meaning.vector)), 0, 1) * meaning.scale.trust
        likeness = dict(zip(snapshot.items["id"].tolist(), scores.tolist(), strict=True))
    # Items have few distinct words between them, so each is stemmed once.
    hits, wanted_in = [], cache(lambda word: stem_prefixes(word) & terms.loose.keys())
    for item in (each for each in found if each.status == "current"):
        words = len(set[str]().union(*map(wanted_in, item.text.split()))) / max(len(terms.loose), 1)
        if (score := round((words + likeness.get(item.id, 0)) / 2, 3)) >= _WORTH_SHOWING:
            at = iso(item.valid_from, item.utc_offset)
            hits.append(
                Hit("item", item.id, item.text, item.type, at, score, item.key, item.metadata, item.speaker or None)
            )
    return hits


def _messages(
    tx: ScopeTransaction, snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None, wanted: Filter, limit: int
) -> list[Hit]:
    passages, episodes = snapshot.passages, episodic.recall(snapshot, terms)
    scores = np.minimum((episodes.exact + episodes.loose) / 4, 0.5)
    if meaning:
        scores += np.clip(meaning.scale.likeness(passages.all_cosines(meaning.vector)), 0, 1) * meaning.scale.trust / 2
    scores *= (passages["created_at"] >= wanted.since) & (passages["created_at"] < wanted.until)
    if wanted.type is None:
        scores *= passages["role"] != "note"  # It is found as its item.
    if wanted.speaker is not None:
        scores *= np.array([name.casefold() == wanted.speaker.casefold() for name in snapshot.speakers])[
            passages["speaker"]
        ]
    if wanted.conversation:
        scores *= passages["conversation_id"] == browsing.conversation_id(tx, wanted.conversation)
    rows = np.flatnonzero(scores >= _WORTH_SHOWING / 2)
    rows = rows[best(scores[rows], len(rows))]
    rows = rows[np.sort(np.unique(passages["message_id"][rows], return_index=True)[1])][:limit]
    names = messages.conversation_names(tx, set(passages["conversation_id"][rows].tolist()))
    return [
        Hit(
            "message",
            int(passages["message_id"][row]),
            passages["text"][row],
            passages["role"][row],
            iso(passages["created_at"][row], int(passages["utc_offset"][row])),
            round(float(scores[row]), 3),
            speaker=snapshot.speakers[passages["speaker"][row]] or None,
            conversation=names.get(int(passages["conversation_id"][row])),
        )
        for row in rows
    ]
