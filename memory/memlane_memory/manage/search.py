"""Search for people: by words and meaning alone, with no budget and no guess at what a reply needs."""

from collections.abc import Iterable

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best
from memlane_memory.manage import lists
from memlane_memory.manage.lists import IsPrivate, matching
from memlane_memory.memories.matcher import Match, Meaning, Passages, Texts
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.protocols import Floats
from memlane_memory.store import messages
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.views import Filter, Hit, iso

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
    current = [item for item in found if item.status == "current"]
    texts = Texts({item.id: item.text for item in current}, snapshot.items)
    scores = _scores(Match(texts, terms, meaning)).round(3)
    return [_hit(item, score) for item, score in zip(current, scores.tolist(), strict=True) if score >= _WORTH_SHOWING]


def _hit(item: Item, score: float) -> Hit:
    at = iso(item.valid_from, item.utc_offset)
    return Hit("item", item.id, item.text, item.type, at, score, item.key, item.metadata, item.speaker or None)


def _scores(match: Match) -> Floats:
    """Returns scores from 0 to 1, of which words and meaning each give half."""
    trust = match.meaning.scale.trust if match.meaning else 0
    scores: Floats = (np.minimum(match.words, 1) + trust * match.likeness) / 2
    return scores


def _messages(
    tx: ScopeTransaction, snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None, wanted: Filter, limit: int
) -> list[Hit]:
    passages = snapshot.passages
    scores = _scores(Match(Passages(snapshot), terms, meaning))
    if not wanted.fiction:
        scores *= ~np.isin(passages["message_id"], list(snapshot.fiction))
    scores *= (passages["created_at"] >= wanted.since) & (passages["created_at"] < wanted.until)
    if wanted.type is None:
        scores *= passages["role"] != "note"  # It is found as its item.
    if wanted.speaker is not None:
        scores *= np.array([name.casefold() == wanted.speaker.casefold() for name in snapshot.speakers])[
            passages["speaker"]
        ]
    if wanted.conversation:
        scores *= passages["conversation_id"] == lists.conversation_id(tx, wanted.conversation)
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
