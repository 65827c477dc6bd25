"""Episodic memory: from clue words to the interactions in which they were said.

The rarer a word is in this user's history, the more surely it brings back a scene. All words are weighed, as in BM25.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memlane_memory.index.sheet import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats, Ints
from memlane_memory.recall.request import Request
from memlane_memory.text.clues import hashed

_OFFERED = 60
_SATURATION = 0.9
_LENGTH_PENALTY = 0.4


@dataclass(frozen=True)
class Episodes:
    rows: Ints
    exact: Floats
    """For every passage, the share of the request's clues that it has, weighed by rarity."""
    loose: Floats


def recall(snapshot: Snapshot, request: Request) -> Episodes:
    exact, loose = match(snapshot, request.exact), match(snapshot, request.loose)
    both = exact + loose
    rows = np.flatnonzero(both > 0.2 * both.max())
    return Episodes(rows[best(both[rows], _OFFERED)], exact, loose)


def match(snapshot: Snapshot, weights: Mapping[str, float]) -> Floats:
    size = len(snapshot.passages)
    which, rows, counts = snapshot.postings.find(hashed(weights))
    frequency = np.bincount(which, minlength=len(weights))
    worth = np.log1p((size - frequency + 0.5) / (frequency + 0.5)) * np.fromiter(weights.values(), float)
    relative_length = snapshot.passages["length"][rows] / snapshot.mean_length
    damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
    scores = worth[which] / max(worth.sum(), 1e-9) * counts * (1 + _SATURATION) / (counts + damping)
    return np.bincount(rows, scores, minlength=size).astype(np.float32)
