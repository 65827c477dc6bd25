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
"""How many of the nearest items give credit to the messages that they came from."""
_IMPORTANT = 0.7
"""From this importance on, a lasting item in a person's own words is core. Word lists give it to names and homes."""
_NAME_IMPORTANCE = 0.8
"""The importance that word lists give to a name. A home gets less."""
_SHARPNESS = 3.5
"""The higher this is, the nearer the soft maximum over an item's text and cues comes to the plain maximum."""
_USUAL_PARTS = 4
"""The soft maximum is normalised for an item that has this many parts, counting its text and its cues."""
_PRIOR_WEIGHT = 10
"""The prior counts as this many items."""
_PRIOR_SPREAD = 0.2
# The extractor words its predicates in English, whatever the language of the chat.
_NAME = Pattern(r"(?:is |has (?:the )?)?(?:named|called|known as|(?:full |first )?name(?: is)?)|goes by")
_ALLERGY = Pattern(r".*(?:allerg|intoleran).*")
_HOME = Pattern(r"(?:lives|resides|is living|is based) (?:in|at|on|near)|(?:has )?moved to")


@dataclass(frozen=True)
class Nearness:
    """How like the request each item is. 0 is unrelated, and 1 a paraphrase."""

    by_text: Floats
    by_best_cue: Floats
    by_cues: Floats
    """A soft maximum over the text and all cues, so that several near cues count for more than one."""
    has_vector: Bools

    def standardised(self, every: Floats, likenesses: Floats) -> Floats:
        """Returns z-scores against `every` item's likeness. A few items say little, so a prior is blended in."""
        known = every[self.has_vector]
        weight = len(known) + _PRIOR_WEIGHT
        mean = float(known.sum()) / weight
        variance = (float(np.square(known - mean).sum()) + _PRIOR_WEIGHT * _PRIOR_SPREAD**2) / weight
        standardised: Floats = (likenesses - mean) / variance**0.5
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
    may_be_core &= ~items["project"].astype(bool)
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
    """Returns the fixed items and the rules, in order of priority in case they do not all fit.

    The operator's word goes first, and a later wish before an earlier.
    """
    rows = np.flatnonzero(wanted)[::-1]
    # lexsort sorts by its last key first.
    order = np.lexsort((~items["rule"][rows], ~items["fixed"][rows]))
    fixed: list[Item] = list(items["item"][rows[order][:_MOST_FIXED]])
    return sorted(fixed, key=lambda item: not item.locked)


def _vital(items: ColumnTable, wanted: Bools) -> list[Item]:
    """Returns the vital items: allergies first, then attributes, then the user's own, then the newest."""
    # Errands and appointments are not core. What has happened and has yet to pass, such as an injury, is.
    day_said = items["valid_from"] // DAY + EPOCH_DAY
    has_happened = items["dated"] & (items["last_day"] <= day_said)
    is_ailment = (has_happened | items["literal"]) & np.isfinite(items["expires_at"])
    is_errand = (items["type"] == "event") & ~is_ailment
    rows = np.flatnonzero(wanted & (items["importance"] >= VITAL) & ~is_errand)

    is_allergy = _has_predicate(items, _ALLERGY)[rows]
    is_trait = items["type"][rows] == "attribute"
    order = np.lexsort((-items["valid_from"][rows], ~items["own"][rows], ~is_trait, ~is_allergy))
    return list(items["item"][rows[order][:_MOST_VITAL]])


def _name_and_home(items: ColumnTable, wanted: Bools) -> list[Item]:
    is_candidate = wanted & items["own"] & ~items["literal"]
    rows = []
    for pattern, most in ((_NAME, _MOST_NAMES), (_HOME, _MOST_HOMES)):
        matching = np.flatnonzero(is_candidate & _has_predicate(items, pattern))
        order = np.lexsort((-items["valid_from"][matching], -items["importance"][matching]))
        rows += matching[order][:most].tolist()
    return list(items["item"][rows])


def _has_predicate(items: ColumnTable, pattern: Pattern) -> Bools:
    def find() -> Bools:
        predicates = items["predicate"].tolist()
        matching = {predicate for predicate in set(predicates) if pattern.fullmatch(predicate)}
        return np.array([predicate in matching for predicate in predicates])

    return items.derived(pattern, find)


def _important_quotes(items: ColumnTable, wanted: Bools) -> list[Item]:
    is_lasting = np.isinf(items["expires_at"])
    is_important = (items["importance"] >= _IMPORTANT) & (items["importance"] < VITAL)
    rows = np.flatnonzero(wanted & items["own"] & items["literal"] & is_lasting & is_important)

    # Word lists cannot tell what a statement replaces, so only a speaker's latest name and latest home are core.
    latest: dict[object, Item] = {}
    for item in sorted(items["item"][rows], key=lambda item: (-item.valid_from, -item.id)):
        if item.is_provisional:
            is_home = item.importance < _NAME_IMPORTANCE
            latest.setdefault((item.speaker.casefold(), is_home), item)
        else:
            latest[item.id] = item
    return list(latest.values())[:_MOST_VITAL]


def _nearness(snapshot: Snapshot, meaning: Meaning) -> Nearness:
    items = snapshot.items
    by_text = meaning.scale.likeness(items.all_cosines(meaning.vector))
    cues = snapshot.cues
    by_cue_vector = meaning.scale.likeness(cues.table.all_cosines(meaning.vector))
    cue_likeness = cues.spread(by_text, by_cue_vector)
    by_best_cue = cues.highest(cue_likeness)
    total = np.exp(_SHARPNESS * by_text) + np.add.reduceat(np.exp(_SHARPNESS * cue_likeness), cues.starts)
    by_cues = np.log(total / _USUAL_PARTS) / _SHARPNESS

    # A request may be worded like a fact that has since been updated. Its successor then gets the credit.
    earlier, latest = items.derived("successors", lambda: _successors(snapshot))
    for likeness in (by_text, by_best_cue, by_cues):
        np.maximum.at(likeness, latest, likeness[earlier])
    return Nearness(by_text, by_best_cue, by_cues, items.scales > 0)


def _successors(snapshot: Snapshot) -> tuple[Ints, Ints]:
    """Returns the rows of the items that have a successor, and the row of each one's latest form."""
    items = snapshot.items
    earlier = np.flatnonzero(items["successor_id"])
    latest_ids = [successor(snapshot, item).id for item in items["item"][earlier]]
    return earlier, items.rows_of(latest_ids)


def _sources(items: ColumnTable, nearness: Nearness) -> dict[int, float]:
    by_text_or_cue = np.maximum(nearness.by_text, nearness.by_best_cue).clip(0, 1)
    by_item = np.where(nearness.has_vector, by_text_or_cue, -1)
    rows = best(by_item, _SOURCES)

    sources: dict[int, float] = {}
    for item, likeness in zip(items["item"][rows], by_item[rows].tolist(), strict=True):
        if likeness >= 0 and item.status != "retired":
            for source in item.evidence[-3:]:
                sources.setdefault(source.message_id, likeness * (0.75 + item.importance / 2))
    return sources
