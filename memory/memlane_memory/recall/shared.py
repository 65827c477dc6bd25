"""Recall from a shared memory. Nothing in it is about the user, so only the match tells that a request needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best, distinct
from memlane_memory.memories.matcher import Match, Meaning, Notes
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.protocols import Floats
from memlane_memory.recall import block
from memlane_memory.recall.block import SharedLine
from memlane_memory.store.items import Item
from memlane_memory.text.clues import clues_of
from memlane_memory.text.tokens import count_tokens

_OFFERED = 12
_MOST_PINNED = 500
_MOST_SHOWN = 8
_WORDS = 0.4
"""What all of a request's words count for, where a paraphrase counts 1."""
_ENOUGH = 0.5
_BY_CHANCE = 10
_STANDS_OUT = 0.25
"""In a large memory something is near any request. A match has to be so much nearer than the tenth nearest."""
_WORDS_WITHOUT_A_VECTOR, _WORDS_IN_A_CROWD, _WORDS_ALONE = 0.2, 0.3, 0.45
"""The share of the request's words that is enough."""
_WORDS_IN_COMMON = 2
_BEHIND_THE_BEST = 0.2


@dataclass(frozen=True)
class SharedMatches:
    pinned: list[SharedLine] = field(default_factory=list)
    nearest: list[SharedLine] = field(default_factory=list)
    """The best first."""


class SharedSearch:
    """One request's search of the shared memories. Its words are matched at once, and its vector in `matches`."""

    def __init__(self, memories: Sequence[tuple[str, Snapshot]], terms: SearchTerms) -> None:
        self.terms = terms
        self._memories = [
            (name, snapshot, Match(Notes(snapshot), terms, None).words)
            for name, snapshot in memories
            if len(snapshot.items)
        ]

    def matches(self, meaning: Meaning | None) -> SharedMatches:
        pinned = [SharedLine(name, item, 1) for name, snapshot, _ in self._memories for item in _pinned(snapshot)]
        if "pleasantry" in self.terms.cues:
            return SharedMatches(pinned)
        found = [
            SharedLine(name, *each)
            for name, snapshot, words in self._memories
            for each in _matches(snapshot, words, meaning, self.terms)
        ]
        found.sort(key=lambda line: -line.score)
        return SharedMatches(
            pinned, [line for line in found[:_MOST_SHOWN] if line.score >= found[0].score - _BEHIND_THE_BEST]
        )


def fitting(
    lines: Sequence[SharedLine], room: float, beside: Sequence[SharedLine] = ()
) -> tuple[list[SharedLine], int]:
    """Those that fit, in order, and their tokens."""
    taken, cost, headed = [], 0, {line.memory for line in beside}
    for line in lines:
        heading = "" if line.memory in headed else f"{block.shared_heading(line.memory)}\n"
        if cost + (tokens := count_tokens(f"{heading}{block.shared_line(line.item)}\n")) <= room:
            taken.append(line)
            headed.add(line.memory)
            cost += tokens
    return taken, cost


def _pinned(snapshot: Snapshot) -> list[Item]:
    def find() -> list[Item]:
        table = snapshot.items
        return [item for item in table["item"][table["current"] & table["fixed"]] if item.pinned][:_MOST_PINNED]

    return snapshot.derived("pinned", find)


def _matches(
    snapshot: Snapshot, words: Floats, meaning: Meaning | None, terms: SearchTerms
) -> list[tuple[Item, float]]:
    table = snapshot.items
    standing = table["current"] & (table["expires_at"] > terms.now)
    scores, by_chance = words + (_ENOUGH - _WORDS_WITHOUT_A_VECTOR), 0.0
    if meaning:
        likeness = Match(Notes(snapshot), terms, meaning).likeness * standing
        trust = meaning.scale.trust * (table.scales > 0)
        scores = trust * (likeness + _WORDS * words) + (1 - trust) * scores
        by_chance = float(np.partition(likeness, -_BY_CHANCE)[-_BY_CHANCE]) if len(table) >= _BY_CHANCE else 0

    def is_wanted(row: int) -> bool:
        if scores[row] < _ENOUGH:
            return bool(words[row] >= _WORDS_ALONE)
        if scores[row] - by_chance >= _STANDS_OUT or words[row] >= _WORDS_IN_A_CROWD:
            return True
        # Where many entries are on one subject, none stands out and their words are not rare.
        in_common = terms.exact.keys() & clues_of(table["item"][row].text).exact
        return len(in_common) >= _WORDS_IN_COMMON and 2 * len(in_common) > len(terms.exact)

    rows = distinct(np.concatenate([best(scores * standing, _OFFERED), best(words * standing, _MOST_SHOWN)]))
    found = ((table["item"][row], float(scores[row])) for row in rows.tolist() if standing[row] and is_wanted(row))
    return [(item, score) for item, score in found if not item.pinned]
