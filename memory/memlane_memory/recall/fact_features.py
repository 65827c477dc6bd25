"""Chooses the facts that a request might need, and describes each with the features that rank it.

A fact is an item that the extractor has worded. An item in the user's own words is ranked as the passage it stands in.
"""

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best, distinct
from memlane_memory.memories.episodic import strongest
from memlane_memory.memories.persona.search import Nearness
from memlane_memory.protocols import Bools, Floats, Ints
from memlane_memory.recall.fit import Features
from memlane_memory.recall.matches import Matches
from memlane_memory.recall.passage_features import nearness_in_time, relative
from memlane_memory.text.dates import DAY, EPOCH_DAY

_BY_MEANING = 90
_BY_WORDS = 30
_BY_DATE = 30
_BY_IMPORTANCE = 30
_NEAR_A_DATE = 0.3
_SOON = 21 * DAY
_RECENT = 30 * DAY
_SEEDS = 3
_TYPES = ("event", "preference", "relationship")


def fact_candidates(snapshot: Snapshot, matches: Matches) -> Ints:
    """Returns the rows of the facts that are near the request, share its words or dates, or matter most."""
    if not matches.persona or not len(snapshot.items):
        return np.empty(0, np.int64)
    items = snapshot.items
    is_fact = matches.persona.is_fact
    if not is_fact.any():
        return np.empty(0, np.int64)

    offered = [strongest(items["importance"] * items["current"] * is_fact, _BY_IMPORTANCE)]
    if nearness := matches.persona.nearness:
        offered.append(best(np.where(is_fact, nearness.by_cues, -np.inf), _BY_MEANING))
    if matches.episodes:
        offered.append(strongest(_source_words(snapshot, matches, slice(None)) * is_fact, _BY_WORDS))
    if matches.terms.dates:
        offered.append(strongest((_near_dates(snapshot, matches, slice(None)) - _NEAR_A_DATE) * is_fact, _BY_DATE))
    if matches.has("agenda"):
        offered.append(strongest(_is_upcoming(snapshot, matches, slice(None)) * 1.0, _BY_DATE))
    rows = distinct(np.concatenate(offered))
    return rows[is_fact[rows]]


def fact_features(snapshot: Snapshot, matches: Matches, rows: Ints) -> Features:
    items = snapshot.items["item"][rows]
    word_share = np.array([matches.word_share(item.clues) for item in items])
    cue_word_share = np.array([matches.word_share(item.cue_clues) for item in items])
    found = _kind(snapshot, matches, rows)
    found |= {"word_share": word_share, "words": relative(word_share)}
    found |= {"cue_word_share": cue_word_share, "cue_words": relative(cue_word_share)}
    if matches.episodes:
        found["source_word_share"] = _source_words(snapshot, matches, rows)
        found["source_words"] = relative(found["source_word_share"])
    if matches.terms.dates:
        found["date"] = _near_dates(snapshot, matches, rows)
    if matches.meaning and matches.persona and matches.persona.nearness:
        found |= _meaning(snapshot, matches, matches.persona.nearness, rows, word_share)
    return found | _links(snapshot, matches, rows, found) | matches.features


def _kind(snapshot: Snapshot, matches: Matches, rows: Ints) -> Features:
    items = snapshot.items
    now = matches.terms.now
    expires_at = items["expires_at"][rows]
    age = np.maximum(now - items["valid_from"][rows], 0)
    found: Features = {kind: items["type"][rows] == kind for kind in _TYPES}
    return found | {
        "importance": items["importance"][rows],
        "own": items["own"][rows],
        "ending": ~items["current"][rows],
        "passing": np.isfinite(expires_at),
        "expired": expires_at <= now,
        "upcoming": _is_upcoming(snapshot, matches, rows),
        "recent": 0.5 ** (age / _RECENT),
    }


def _meaning(snapshot: Snapshot, matches: Matches, nearness: Nearness, rows: Ints, word_share: Floats) -> Features:
    has_vector = snapshot.items.scales[rows] > 0
    found: Features = {}
    for name, every in (("text", nearness.by_text), ("cues", nearness.by_cues)):
        # A fact that has no vector yet is judged by its words.
        likeness = np.where(has_vector, every[rows], 2 * word_share)
        found[f"{name}_likeness"] = likeness
        found[f"{name}_meaning"] = nearness.standardised(every, likeness)
        found[f"{name}_behind_nearest"] = likeness.max() - likeness
        found[f"{name}_rank"] = np.log1p((-likeness).argsort().argsort())
    found["likeness"] = np.maximum(found["text_likeness"], nearness.by_best_cue[rows] * has_vector)

    if matches.topics:
        sources = snapshot.item_sources[rows]
        found["source_meaning"] = matches.topics.standardised(snapshot, sources) * (sources >= 0)
        if named := matches.topics.named:
            topic_ids = snapshot.passages["topic_id"][sources].tolist()
            found["topic"] = np.array([named.get(each, 0) for each in topic_ids])
    return found


def _links(snapshot: Snapshot, matches: Matches, rows: Ints, own: Features) -> Features:
    """Describes how a fact relates to the best matches, since one answer often needs several facts of a kind."""
    items = snapshot.items
    seeds = rows[best(own.get("likeness", 0) + own["word_share"], _SEEDS)]
    is_another = rows[:, None] != seeds
    found = {}
    for column in ("message_id", "predicate"):
        is_same = (items[column][rows, None] == items[column][seeds]) & items[column][seeds].astype(bool)
        found[f"same_{column}"] = (is_same & is_another).mean(axis=1)
    if matches.meaning and items.codes.shape[1]:
        likeness = matches.meaning.scale.likeness(items.vectors(rows) @ items.vectors(seeds).T)
        found["like_the_best"] = (np.maximum(likeness, 0) * is_another).max(axis=1)
    return found


def _source_words(snapshot: Snapshot, matches: Matches, rows: Ints | slice) -> Floats:
    """Returns the share of the request's words in the passage that each item came from."""
    assert matches.episodes is not None
    sources = snapshot.item_sources[rows]
    shares: Floats = (matches.episodes.exact[sources] + matches.episodes.loose[sources]) / 2 * (sources >= 0)
    return shares


def _near_dates(snapshot: Snapshot, matches: Matches, rows: Ints | slice) -> Floats:
    items = snapshot.items
    said = items["valid_from"][rows] // DAY + EPOCH_DAY
    return nearness_in_time(matches.terms.dates, said, items["first_day"][rows], items["last_day"][rows])


def _is_upcoming(snapshot: Snapshot, matches: Matches, rows: Ints | slice) -> Bools:
    items = snapshot.items
    time_left = items["expires_at"][rows] - matches.terms.now
    days_ahead = items["last_day"][rows] - matches.terms.today.toordinal()
    ends_soon = (items["type"][rows] == "event") & (time_left > 0) & (time_left < _SOON)
    upcoming: Bools = ends_soon | ((days_ahead > 0) & (days_ahead * DAY < _SOON))
    return upcoming
