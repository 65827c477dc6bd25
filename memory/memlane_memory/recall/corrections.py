"""Finds the later remark that took a passage back, where no extractor has linked the two.

A user withdraws what they said themselves, and denies what the assistant made up.
"""

from typing import Literal

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.working.searching import likeness_within
from memlane_memory.recall.matches import Matches
from memlane_memory.text.clues import clues_of, hashed

_LATEST = 300
_COMPARED = 4
_SAME_THING = 0.8
_RELATED = 0.3
_RARE_SHARE = 0.006
"""Of the passages. A word that two of them share, and few others have, is most likely what both are about."""
_RARE = {"withdraws": 3, "denial": 8}


def correction_of(row: int, snapshot: Snapshot, matches: Matches) -> int | None:
    """Returns the row of the user's remark that took this passage back, if there is one."""
    passages = snapshot.passages
    if not matches.meaning or not matches.has_labels or not passages.scales[row]:
        return None
    fit = matches.fit
    scale = matches.meaning.scale
    label: Literal["withdraws", "denial"] = "withdraws" if passages["by_user"][row] else "denial"
    remarks = snapshot.derived(
        (fit, label),
        lambda: np.flatnonzero((fit.label_of_rows(label, passages) > 0) & snapshot.own_words)[-_LATEST:],
    )
    if not len(remarks):
        return None

    def find() -> int | None:
        said = passages["created_at"]
        later = remarks[(said[remarks] > said[row]) | ((said[remarks] == said[row]) & (remarks > row))]
        likeness = likeness_within(passages, scale, row, later)
        for place in np.argsort(-likeness)[:_COMPARED]:
            remark = int(later[place])
            if label == "denial" and _answers(snapshot, remark, row):
                return remark
            if likeness[place] >= _SAME_THING:
                return remark
            is_related = likeness[place] >= _RELATED or label == "denial"
            if is_related and _share_a_rare_word(snapshot, row, remark, _RARE[label]):
                return remark
        return None

    return snapshot.derived((fit, scale, "correction", row), find)


def _answers(snapshot: Snapshot, remark: int, reply: int) -> bool:
    before = snapshot.layout.neighbours(np.array([remark]), -1).item()
    message_ids = snapshot.passages["message_id"]
    return bool(before >= 0 and message_ids[before] == message_ids[reply])


def _share_a_rare_word(snapshot: Snapshot, first: int, second: int, rare: int) -> bool:
    one, other = (set(clues_of(snapshot.passages["text"][row]).exact) for row in (first, second))
    most = max(rare, int(_RARE_SHARE * len(snapshot.passages)))
    return bool(len(snapshot.postings.find(hashed(one & other), most)[0]))
