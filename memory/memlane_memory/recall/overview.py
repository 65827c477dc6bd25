"""Answers "what do you know about me?", which is near nothing in particular, with what is most telling."""

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.ports import Ints
from memlane_memory.recall.fit import Fit
from memlane_memory.recall.signals import Candidates
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait

_MOST = 40


def is_wanted(candidates: Candidates) -> bool:
    return candidates.reads("overview") > 0


def main_items(snapshot: Snapshot, now: float) -> list[Item]:
    """The most important first."""
    if not len(items := snapshot.items):
        return []
    rows = np.flatnonzero(items["current"] & items["own"] & (items["expires_at"] > now))
    return list(items["item"][rows[best(items["importance"][rows], _MOST)]])


def main_passages(snapshot: Snapshot, fit: Fit) -> Ints:
    """What the user told and did not ask, the likeliest to be about themselves first."""
    passages = snapshot.passages
    rows = np.flatnonzero(passages["by_user"] & (passages["traits"] & (Trait.ONLY_ASKS | Trait.FICTION).value == 0))
    main: Ints = rows[best(fit.of_rows("taste", passages)[rows], _MOST)]
    return main
