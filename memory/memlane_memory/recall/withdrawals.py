"""Finds the later remark that took a passage back, where no extractor has linked the two."""

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.recall.signals import Candidates
from memlane_memory.text.clues import clues_of, hashed

_LIKELY = 0.0
"""In log-odds."""
_MOST = 300
_COMPARED = 4
_SAME_THING = 0.8
_RELATED = 0.4
_RARE = 0.006
"""Of the passages. A word that two of them share, and few others have, is most likely what both are about."""
_FEW = 3


def withdrawal_of(row: int, snapshot: Snapshot, candidates: Candidates) -> int | None:
    fit, passages = candidates.fit, snapshot.passages
    if not candidates.meaning or not candidates.knows_language or not passages["by_user"][row]:
        return None
    every = snapshot.derived(
        ("withdraws", fit),
        lambda: np.flatnonzero((fit.of_rows("withdraws", passages) > _LIKELY) & passages["by_user"])[-_MOST:],
    )
    if not len(every):
        return None
    scale = candidates.meaning.scale

    def find() -> int | None:
        said = passages["created_at"]
        later = every[(said[every] > said[row]) | ((said[every] == said[row]) & (every > row))]
        likeness = scale.likeness(passages.cosines(passages.vectors(np.array([row]))[0], later))
        for place in np.argsort(-likeness)[:_COMPARED]:
            if likeness[place] >= _SAME_THING or (
                likeness[place] >= _RELATED and _share_a_rare_word(snapshot, row, later[place])
            ):
                return int(later[place])
        return None

    return snapshot.derived(("withdrawal", fit, scale, row), find)


def _share_a_rare_word(snapshot: Snapshot, first: int, second: int) -> bool:
    one, other = (set(clues_of(snapshot.passages["text"][row]).exact) for row in (first, second))
    rare = max(_FEW, int(_RARE * len(snapshot.passages)))
    return bool(len(snapshot.postings.find(hashed(one & other), rare)[0]))
