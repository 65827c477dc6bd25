"""Finds passages by their clue words.

The rarer a word is in this user's history, the more surely it brings back a scene. All words are weighed, as in BM25.
"""

from dataclasses import dataclass

import numpy as np

from memlane_memory.index.column_table import best, distinct
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.matcher import Occurrences
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Floats, Ints
from memlane_memory.text.clues import clues_of, hashed

_OFFERED = 60
_SCENES = 8
_SEEDS = 3
_HOPS = 15
_NEARBY = (-1, 0, 1, 2)
_LINKING_CLUE = 12
"""A word that more passages have says too little to link two of them."""


@dataclass(frozen=True)
class EpisodeMatches:
    """Scores are shares of the request's clues, weighed by rarity, and go by row."""

    rows: Ints
    scenes: Ints
    """The rest of the segments in which the best rows stand."""
    exact: Floats
    loose: Floats
    nearby: Floats
    """Of the passage and its neighbours together."""
    by_session: Floats
    linked: Floats
    hops: Ints
    """The rows that the second hop reaches best."""
    clue_weights: tuple[Floats, Floats]
    """What each of the request's exact clues, and each of its loose ones, is worth."""


def recall(snapshot: Snapshot, terms: SearchTerms) -> EpisodeMatches:
    hits, layout = Occurrences.of(snapshot, terms.exact), snapshot.layout
    loose_hits = Occurrences.of(snapshot, terms.loose)
    exact, loose = hits.bm25(snapshot), loose_hits.bm25(snapshot)
    size = len(snapshot.passages)
    near = np.concatenate([layout.neighbours(hits.rows, step) for step in _NEARBY])
    nearby = _covered(hits.worth, np.tile(hits.which, len(_NEARBY))[near >= 0], near[near >= 0], size)
    by_session = _covered(hits.worth, hits.which, layout.session[hits.rows], int(layout.session.max()) + 1)
    scores = exact + loose + nearby / 2
    rows = np.concatenate(
        [strongest(scores, _OFFERED), strongest(scores * snapshot.passages["by_user"], _OFFERED // 2)]
    )
    scenes = layout.rows_in(distinct(layout.segment[rows[:_SCENES]]))
    linked = _linked(snapshot, terms, rows[:_SEEDS])
    hops = strongest(linked, _HOPS)
    return EpisodeMatches(rows, scenes, exact, loose, nearby, by_session, linked, hops, (hits.worth, loose_hits.worth))


def _linked(snapshot: Snapshot, terms: SearchTerms, seeds: Ints) -> Floats:
    """The second hop: how much each passage shares the seeds' rare words, such as names, that the request lacks."""
    clues = dict.fromkeys(clue for text in snapshot.passages["text"][seeds] for clue in clues_of(text).exact)
    which, rows, _ = snapshot.postings.find(hashed(clue for clue in clues if clue not in terms.exact), _LINKING_CLUE)
    scores = _sums(rows, 1 / np.sqrt(np.bincount(which)[which]), len(snapshot.passages))
    scores[seeds] = 0
    return scores**0.5


def strongest(scores: Floats, count: int) -> Ints:
    rows = np.flatnonzero(scores > max(0.1 * float(scores.max()), 0))
    return rows[best(scores[rows], count)]


def _covered(worth: Floats, which: Ints, groups: Ints, size: int) -> Floats:
    """By group, the worth of the clues that it has. Each counts once."""
    pairs = distinct(which * size + groups)
    return _sums(pairs % size, worth[pairs // size], size)


def _sums(places: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(places, values, minlength=size).astype(np.float32)
