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
_MOST_STANDING = 500
_MOST_SHOWN = 8
_WORDS_WEIGHT = 0.4
"""What all of a request's words count for, where a paraphrase counts 1."""
_ENOUGH = 0.5
"""The score from which an item matches the request."""
_BY_CHANCE = 10
"""The item at this rank shows how near an item comes by chance."""
_STANDS_OUT = 0.25
"""In a large memory something is near any request. A match has to be so much nearer than the tenth nearest."""
_WORDS_WITHOUT_A_VECTOR = 0.2
"""The share of the request's words that is enough where there is no vector."""
_WORDS_IN_A_CROWD = 0.3
"""The share of the request's words that is enough for an item that does not stand out."""
_WORDS_ALONE = 0.45
"""The share of the request's words that is enough whatever the score."""
_WORDS_IN_COMMON = 2
_BEHIND_THE_BEST = 0.2
"""The most by which a shown item's score may be below the best one."""


@dataclass(frozen=True)
class SharedMatches:
    standing: list[SharedLine] = field(default_factory=list)
    """The rules, and then the other pinned entries. They go into every block."""
    nearest: list[SharedLine] = field(default_factory=list)
    """The lines that match the request, the best first."""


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
        standing = []
        for name, snapshot, _ in self._memories:
            standing += [SharedLine(name, item, 1) for item in _standing(snapshot) if item.holds_at(self.terms.now)]
        standing.sort(key=lambda line: not line.item.is_followed)
        if "pleasantry" in self.terms.cues:
            return SharedMatches(standing)

        lines = []
        for name, snapshot, words in self._memories:
            lines += [SharedLine(name, item, score) for item, score in _matches(snapshot, words, meaning, self.terms)]
        lines.sort(key=lambda line: -line.score)
        nearest = [line for line in lines[:_MOST_SHOWN] if line.score >= lines[0].score - _BEHIND_THE_BEST]
        return SharedMatches(standing, nearest)


def fitting(
    lines: Sequence[SharedLine], room: float, beside: Sequence[SharedLine] = ()
) -> tuple[list[SharedLine], int]:
    """Returns the lines that fit in `room`, in order, and their tokens. The lines `beside` them have their headings."""
    taken = []
    cost = 0
    with_heading = {line.memory for line in beside if not line.item.is_followed}
    for line in lines:
        text = f"{block.shared_line(line.item)}\n"
        needs_heading = not line.item.is_followed and line.memory not in with_heading
        if needs_heading:
            text = f"{block.shared_heading(line.memory)}\n{text}"
        tokens = count_tokens(text)
        if cost + tokens <= room:
            taken.append(line)
            cost += tokens
            if needs_heading:
                with_heading.add(line.memory)
    return taken, cost


def _is_standing(item: Item) -> bool:
    return item.pinned or item.is_followed


def _standing(snapshot: Snapshot) -> list[Item]:
    def find() -> list[Item]:
        table = snapshot.items
        candidates = table["item"][table["current"] & (table["fixed"] | (table["type"] == "rule"))]
        return [item for item in candidates if _is_standing(item)][:_MOST_STANDING]

    return snapshot.derived("standing in a shared memory", find)


def _matches(
    snapshot: Snapshot, words: Floats, meaning: Meaning | None, terms: SearchTerms
) -> list[tuple[Item, float]]:
    """Returns the items that match the request and are neither rules nor pinned, each with its score."""
    table = snapshot.items
    holding = table["current"] & (table["expires_at"] > terms.now)
    scores = words + (_ENOUGH - _WORDS_WITHOUT_A_VECTOR)
    by_chance = 0.0
    if meaning:
        likeness = Match(Notes(snapshot), terms, meaning).likeness * holding
        trust = meaning.scale.trust * (table.scales > 0)
        scores = trust * (likeness + _WORDS_WEIGHT * words) + (1 - trust) * scores
        if len(table) >= _BY_CHANCE:
            by_chance = float(np.partition(likeness, -_BY_CHANCE)[-_BY_CHANCE])

    def is_wanted(row: int) -> bool:
        if scores[row] < _ENOUGH:
            return bool(words[row] >= _WORDS_ALONE)
        if scores[row] - by_chance >= _STANDS_OUT or words[row] >= _WORDS_IN_A_CROWD:
            return True
        # Where many entries are on one subject, none stands out and their words are not rare.
        in_common = terms.exact.keys() & clues_of(table["item"][row].text).exact
        return len(in_common) >= _WORDS_IN_COMMON and 2 * len(in_common) > len(terms.exact)

    by_score = best(scores * holding, _OFFERED)
    by_words = best(words * holding, _MOST_SHOWN)
    scored_items = []
    for row in distinct(np.concatenate([by_score, by_words])).tolist():
        item = table["item"][row]
        if holding[row] and is_wanted(row) and not _is_standing(item):
            scored_items.append((item, float(scores[row])))
    return scored_items
