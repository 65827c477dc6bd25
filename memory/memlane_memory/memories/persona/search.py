"""Recall from the persona: what goes into every block, and how near each fact is to the request."""

from dataclasses import dataclass, field

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import ColumnTable, best
from memlane_memory.memories.matcher import Meaning
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.protocols import Bools, Floats, Ints
from memlane_memory.store.items import VITAL, Item
from memlane_memory.text.dates import DAY, EPOCH_DAY
from memlane_memory.text.patterns import Pattern

_MOST_FIXED = 500
_MOST_VITAL = 24
_MOST_NAMES = 1
_MOST_HOMES = 2
_SOURCES = 30
_IMPORTANT = 0.7
"""From this importance on, a lasting item in a person's own words is core. Word lists give it to names and homes."""
_A_NAME = 0.8
_SHARPNESS = 3.5
_USUAL_PARTS = 4
_PRIOR_WEIGHT = 10
_PRIOR_SPREAD = 0.2
# The extractor words its predicates in English, whatever the language of the chat.
_NAME = Pattern(r"(?:is |has (?:the )?)?(?:named|called|known as|(?:full |first )?name(?: is)?)|goes by")
_ALLERGY = Pattern(r".*(?:allerg|intoleran).*")
_HOME = Pattern(r"(?:lives|resides|is living|is based) (?:in|at|on|near)|(?:has )?moved to")


@dataclass(frozen=True)
class Nearness:
    """By item, how like the request it is. 0 is unrelated, and 1 a paraphrase."""

    by_text: Floats
    by_best_cue: Floats
    by_cues: Floats
    """A soft maximum over the text and all cues, so that several near cues count for more than one."""
    has_vector: Bools

    def standardised(self, every: Floats, some: Floats) -> Floats:
        """Returns how far some likenesses stand out from all. A few items say little, so a prior is blended in."""
        known = every[self.has_vector]
        weight = len(known) + _PRIOR_WEIGHT
        mean = float(known.sum()) / weight
        spread = ((float(np.square(known - mean).sum()) + _PRIOR_WEIGHT * _PRIOR_SPREAD**2) / weight) ** 0.5
        standardised: Floats = (some - mean) / spread
        return standardised


@dataclass(frozen=True)
class PersonaMatches:
    fixed: list[Item] = field(default_factory=list)
    """Locked and pinned items, and then the user's rules."""
    core: list[Item] = field(default_factory=list)
    """The user's name and home, then the `vital` items, and then important ones in a person's own words."""
    vital: list[Item] = field(default_factory=list)
    """What must never be missed, with allergies first."""
    is_fact: Bools = field(default_factory=lambda: np.empty(0, bool))
    """By item, whether it is the latest form of something that the extractor has worded, and is not `fixed`."""
    nearness: Nearness | None = None
    sources: dict[int, float] = field(default_factory=dict)
    """By message, how like the request the nearest item that came from it is, weighed by its importance."""


def recall(snapshot: Snapshot, terms: SearchTerms, meaning: Meaning | None) -> PersonaMatches:
    items = snapshot.items
    if not len(items):
        return PersonaMatches()
    holds = items["current"] & (items["expires_at"] > terms.now)
    is_always = items["fixed"] | items["followed"]
    is_fact = (items["current"] | items["ending"]) & ~items["literal"] & ~is_always

    fixed = _fixed(items, holds & is_always)
    may_be_core = holds & ~is_always & ~items["rule"] & ~items["private"] & ~items["fiction"]
    vital = _vital(items, may_be_core)
    core = _name_and_home(items, may_be_core) + vital + _important_quotes(items, may_be_core)
    if meaning is None:
        return PersonaMatches(fixed, core, vital, is_fact)
    nearness = _nearness(snapshot, meaning)
    return PersonaMatches(fixed, core, vital, is_fact, nearness, _sources(items, nearness))


def successor(snapshot: Snapshot, item: Item) -> Item:
    """Returns the item that stands for this one today, after any updates and merges."""
    while later := snapshot.item(item.successor_id):
        item = later
    return item


def _fixed(items: ColumnTable, wanted: Bools) -> list[Item]:
    """Where they do not all fit, the operator's word goes first, and a later wish before an earlier."""
    rows = np.flatnonzero(wanted)[::-1]
    rows = rows[np.lexsort((~items["rule"][rows], ~items["fixed"][rows]))]
    found: list[Item] = list(items["item"][rows[:_MOST_FIXED]])
    return sorted(found, key=lambda item: not item.locked)


def _vital(items: ColumnTable, wanted: Bools) -> list[Item]:
    # Errands and appointments are not core. What has happened and has yet to pass, such as an injury, is.
    has_happened = items["dated"] & (items["last_day"] <= items["valid_from"] // DAY + EPOCH_DAY)
    is_ailment = (has_happened | items["literal"]) & np.isfinite(items["expires_at"])
    is_errand = (items["type"] == "event") & ~is_ailment
    rows = np.flatnonzero(wanted & (items["importance"] >= VITAL) & ~is_errand)
    is_allergy = _has_predicate(items, _ALLERGY)[rows]
    is_trait = items["type"][rows] == "attribute"
    rows = rows[np.lexsort((-items["valid_from"][rows], ~items["own"][rows], ~is_trait, ~is_allergy))]
    return list(items["item"][rows[:_MOST_VITAL]])


def _name_and_home(items: ColumnTable, wanted: Bools) -> list[Item]:
    own = wanted & items["own"] & ~items["literal"]
    rows = []
    for pattern, most in ((_NAME, _MOST_NAMES), (_HOME, _MOST_HOMES)):
        found = np.flatnonzero(own & _has_predicate(items, pattern))
        rows += found[np.lexsort((-items["valid_from"][found], -items["importance"][found]))][:most].tolist()
    return list(items["item"][rows])


def _has_predicate(items: ColumnTable, pattern: Pattern) -> Bools:
    def find() -> Bools:
        predicates = items["predicate"].tolist()
        matching = {each for each in set(predicates) if pattern.fullmatch(each)}
        return np.array([each in matching for each in predicates])

    return items.derived(pattern, find)


def _important_quotes(items: ColumnTable, wanted: Bools) -> list[Item]:
    is_lasting = np.isinf(items["expires_at"])
    is_important = (items["importance"] >= _IMPORTANT) & (items["importance"] < VITAL)
    rows = np.flatnonzero(wanted & items["own"] & items["literal"] & is_lasting & is_important)
    # Word lists cannot tell what a statement replaces, so of a speaker's names and homes only the latest is core.
    found: dict[object, Item] = {}
    for item in sorted(items["item"][rows], key=lambda item: (-item.valid_from, -item.id)):
        kind = (item.speaker.casefold(), item.importance < _A_NAME) if item.is_provisional else item.id
        found.setdefault(kind, item)
    return list(found.values())[:_MOST_VITAL]


def _nearness(snapshot: Snapshot, meaning: Meaning) -> Nearness:
    items = snapshot.items
    by_text = meaning.scale.likeness(items.all_cosines(meaning.vector))
    cues = snapshot.cues
    of_cues = cues.spread(by_text, meaning.scale.likeness(cues.table.all_cosines(meaning.vector)))
    by_best_cue = cues.highest(of_cues)
    total = np.exp(_SHARPNESS * by_text) + np.add.reduceat(np.exp(_SHARPNESS * of_cues), cues.starts)
    by_cues = np.log(total / _USUAL_PARTS) / _SHARPNESS

    # A request may be worded like a fact that has since been updated. Its successor then gets the credit.
    earlier, latest = items.derived("successors", lambda: _successors(snapshot))
    for likeness in (by_text, by_best_cue, by_cues):
        np.maximum.at(likeness, latest, likeness[earlier])
    return Nearness(by_text, by_best_cue, by_cues, items.scales > 0)


def _successors(snapshot: Snapshot) -> tuple[Ints, Ints]:
    items = snapshot.items
    earlier = np.flatnonzero(items["successor_id"])
    return earlier, items.rows_of([successor(snapshot, item).id for item in items["item"][earlier]])


def _sources(items: ColumnTable, nearness: Nearness) -> dict[int, float]:
    likeness = np.where(nearness.has_vector, np.maximum(nearness.by_text, nearness.by_best_cue).clip(0, 1), -1)
    rows = best(likeness, _SOURCES)
    sources: dict[int, float] = {}
    for item, each in zip(items["item"][rows], likeness[rows].tolist(), strict=True):
        if each >= 0 and item.status != "retired":
            for source in item.evidence[-3:]:
                sources.setdefault(source.message_id, each * (0.75 + item.importance / 2))
    return sources
