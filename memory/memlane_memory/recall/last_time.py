"""Answers "where were we?" with the latest earlier conversation."""

from collections.abc import Set

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Ints
from memlane_memory.recall.signals import Candidates

_LOOKED_AT = 20
_OPENING = 2


def is_wanted(terms: SearchTerms, candidates: Candidates) -> bool:
    return "last_time" in terms.cues or candidates.reads("last_time") > 0


def main_passages(snapshot: Snapshot, visible: str, hidden: Set[int]) -> Ints:
    """Most telling first: how it began and ended, and then what the user said that was new."""
    passages, session = snapshot.passages, snapshot.layout.session
    ends = np.zeros(session.max() + 1)
    np.maximum.at(ends, session, passages["created_at"])
    for latest in np.lexsort((np.arange(len(ends)), ends))[::-1][:_LOOKED_AT]:
        rows = np.flatnonzero(session == latest)
        rows = rows[np.array([each not in hidden for each in passages["message_id"][rows].tolist()])]
        theirs = rows[passages["by_user"][rows]]
        # The conversation under way is the one whose words the request already has.
        if len(theirs) and passages["text"][theirs[-1]] not in visible:
            worth = np.log1p(snapshot.novelty[rows]) + 2 * passages["by_user"][rows]
            worth += 4 * np.isin(rows, [*theirs[:_OPENING], theirs[-1]])
            main: Ints = rows[np.argsort(-worth, kind="stable")]
            return main
    return np.empty(0, np.int64)
