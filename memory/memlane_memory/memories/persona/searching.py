"""Recall from the persona: the items nearest the request, and a standing core."""

from dataclasses import dataclass, field, replace

import numpy as np

from memlane_memory.index.column_table import best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.terms import Meaning, SearchTerms
from memlane_memory.store.items import Item
from memlane_memory.text.dates import DAY

_NEAREST = 30
_NEAR_ENOUGH = 0.4
_CORE = 24
_MOST_FIXED = 500
_CORE_IMPORTANCE = 0.7
_PASSING = 0.2
"""A state that will pass, such as an injury or a deadline, bears on today more than a lasting trait does."""
_CORE_HALF_LIFE = 365 * DAY


@dataclass(frozen=True)
class PersonaMatches:
    fixed: list[Item] = field(default_factory=list)
    """Rules, and then pinned items."""
    core: list[Item] = field(default_factory=list)
    """What else matters whatever the words of the request, most important first."""
    nearest: list[tuple[Item, float]] = field(default_factory=list)
    """With how like the request each is. A verbatim item is better shown by the passage that it stands in."""
    sources: dict[int, float] = field(default_factory=dict)
    """By message, how like the request the nearest item that came from it is, weighed by its importance."""


def core(snapshot: Snapshot, terms: SearchTerms) -> PersonaMatches:
    """All that can be recalled without a vector."""
    items = snapshot.items
    if not len(items):
        return PersonaMatches()
    standing = items["current"] & (items["expires_at"] > terms.now)
    always = items["fixed"] | (items["rule"] & items["own"])
    fixed = np.flatnonzero(standing & always)[::-1][:_MOST_FIXED]
    # Where they do not all fit, what the operator pinned goes first, and a later wish before an earlier.
    fixed = fixed[np.lexsort((~items["fixed"][fixed], ~items["rule"][fixed]))]
    rows = np.flatnonzero(standing & ~always & items["own"] & (items["importance"] >= _CORE_IMPORTANCE))
    age = np.maximum(terms.now - items["valid_from"][rows], 0)
    worth = items["importance"][rows] * (0.8 + 0.2 * 0.5 ** (age / _CORE_HALF_LIFE))
    worth += _PASSING * np.isfinite(items["expires_at"][rows])
    return PersonaMatches(list(items["item"][fixed]), list(items["item"][rows[best(worth, _CORE)]]))


def recall(snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None) -> PersonaMatches:
    standing, items = core(snapshot, terms), snapshot.items
    if meaning is None or not len(items):
        return standing
    cosines = np.maximum(items.all_cosines(meaning.vector), snapshot.cues.all_cosines(meaning.vector))
    rows = best(np.where(items.scales > 0, cosines, -1), _NEAREST)
    rows = rows[items.scales[rows] > 0]
    nearest: dict[int, tuple[Item, float]] = {}
    sources: dict[int, float] = {}
    likenesses = np.clip(meaning.scale.likeness(cosines[rows]), 0, 1).tolist()
    near_enough = _NEAR_ENOUGH / max(meaning.scale.trust, 0.01)
    for item, likeness in zip(items["item"][rows], likenesses, strict=True):
        if item.status == "retired":
            continue
        for source in item.evidence[-3:]:
            sources.setdefault(source.message_id, likeness * (0.75 + item.importance / 2))
        latest = successor(snapshot, item)
        if likeness >= near_enough and latest.holds_at(terms.now) and not latest.quoted:
            nearest.setdefault(latest.id, (latest, likeness))
    return replace(standing, nearest=list(nearest.values()), sources=sources)


def successor(snapshot: Snapshot, item: Item) -> Item:
    """The item that stands for this one today, after any updates and merges."""
    while later := snapshot.item(item.successor_id):
        item = later
    return item
