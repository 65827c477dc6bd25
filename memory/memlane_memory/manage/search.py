"""The search that a person runs. It goes by words and meaning alone, with no budget or guess at what a reply needs."""

from collections.abc import Iterable

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best
from memlane_memory.manage import listings
from memlane_memory.manage.listings import IsPrivate, matching
from memlane_memory.memories.matcher import Match, Meaning, Passages, Texts
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.protocols import Floats
from memlane_memory.store import messages
from memlane_memory.store.items import Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.views import Filter, Hit, iso

_WORTH_SHOWING = 0.22
"""The lowest score of a hit."""


def hits_for(
    tx: ScopeTransaction,
    snapshot: Snapshot,
    terms: SearchTerms,
    meaning: Meaning | None,
    wanted: Filter,
    is_private: IsPrivate,
    limit: int,
) -> list[Hit]:
    """Returns the items and messages that match, best first."""
    hits = []
    if wanted.type != "message":
        candidates = matching(tx, snapshot, wanted, is_private)
        hits += _items(candidates, snapshot, terms, meaning)
    if wanted.type in (None, "message") and len(snapshot.passages) and not wanted.metadata:
        hits += _messages(tx, snapshot, terms, meaning, wanted, limit)

    hits = [hit for hit in hits if hit.score >= _WORTH_SHOWING]
    hits.sort(key=lambda hit: -hit.score)
    return hits[:limit]


def _items(items: Iterable[Item], snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None) -> list[Hit]:
    current = [item for item in items if item.status == "current"]
    texts = Texts({item.id: item.text for item in current}, snapshot.items)
    scores = _scores(Match(texts, terms, meaning)).round(3)
    scored = zip(current, scores.tolist(), strict=True)
    return [_item_hit(item, score) for item, score in scored if score >= _WORTH_SHOWING]


def _item_hit(item: Item, score: float) -> Hit:
    return Hit(
        kind="item",
        id=item.id,
        text=item.text,
        type=item.type,
        at=iso(item.valid_from, item.utc_offset),
        score=score,
        key=item.key,
        metadata=item.metadata,
        speaker=item.speaker or None,
        date=item.day.isoformat() if item.days else None,
        project=item.project or None,
    )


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

    # Each filter zeroes the scores of the passages that it excludes.
    if not wanted.fiction:
        scores *= ~np.isin(passages["message_id"], list(snapshot.fiction))
    scores *= (passages["created_at"] >= wanted.since) & (passages["created_at"] < wanted.until)
    if wanted.days:
        first, last = (day.toordinal() for day in wanted.days)
        scores *= (passages["first_day"] <= last) & (passages["last_day"] >= first)
    if wanted.type is None:
        scores *= passages["role"] != "note"  # A note is found as its item.
    if wanted.speaker is not None:
        is_wanted_speaker = np.array([name.casefold() == wanted.speaker.casefold() for name in snapshot.speakers])
        scores *= is_wanted_speaker[passages["speaker"]]
    if wanted.project is not None:
        scores *= passages["project"] == wanted.project
    if wanted.conversation:
        scores *= passages["conversation_id"] == listings.conversation_id(tx, wanted.conversation)

    rows = np.flatnonzero(scores >= _WORTH_SHOWING / 2)
    rows = rows[best(scores[rows], len(rows))]
    # Keep only the best passage of each message.
    _, first_places = np.unique(passages["message_id"][rows], return_index=True)
    rows = rows[np.sort(first_places)][:limit]

    names = messages.conversation_names(tx, set(passages["conversation_id"][rows].tolist()))
    return [
        Hit(
            kind="message",
            id=int(passages["message_id"][row]),
            text=passages["text"][row],
            type=passages["role"][row],
            at=iso(passages["created_at"][row], int(passages["utc_offset"][row])),
            score=round(float(scores[row]), 3),
            speaker=snapshot.speakers[passages["speaker"][row]] or None,
            conversation=names.get(int(passages["conversation_id"][row])),
            project=passages["project"][row] or None,
        )
        for row in rows
    ]
