"""Finds the later remark that took a passage back, where no extractor has linked the two."""

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Floats
from memlane_memory.recall.fit import Fit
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
    every, vectors, times = snapshot.derived(("withdraws", fit), lambda: _likely_withdrawals(snapshot, fit))
    if not every:
        return None
    scale = candidates.meaning.scale

    def find() -> int | None:
        said, cosines = passages["created_at"][row], vectors @ passages.codes[row] * passages.scales[row]
        near = (cosines >= scale.cosine_at(_RELATED)).nonzero()[0].tolist()
        later = [each for each in near if (times[each], every[each]) > (said, row)]
        for each in sorted(later, key=cosines.item, reverse=True)[:_COMPARED]:
            if cosines[each] >= scale.cosine_at(_SAME_THING) or _share_a_rare_word(snapshot, row, every[each]):
                return int(every[each])
        return None

    return snapshot.derived(("withdrawal", fit, scale, row), find)


def _likely_withdrawals(snapshot: Snapshot, fit: Fit) -> tuple[list[int], Floats, list[float]]:
    """Their rows, vectors and times."""
    passages = snapshot.passages
    rows = np.flatnonzero((fit.of_rows("withdraws", passages) > _LIKELY) & passages["by_user"])[-_MOST:]
    return rows.tolist(), passages.vectors(rows), passages["created_at"][rows].tolist()


def _share_a_rare_word(snapshot: Snapshot, first: int, second: int) -> bool:
    one, other = (set(clues_of(snapshot.passages["text"][row]).exact) for row in (first, second))
    rare = max(_FEW, int(_RARE * len(snapshot.passages)))
    return bool(len(snapshot.postings.find(hashed(one & other), rare)[0]))
