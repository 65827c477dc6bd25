"""Refines new attributes: each is linked to its nearest neighbour, and the LLM makes one of each linked group."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from memlane_memory.memories.persona.extraction import prompt_file, strict_object
from memlane_memory.priority import with_pauses
from memlane_memory.protocols import Floats
from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.text.markup import one_line
from memlane_memory.text.particulars import Particulars

SCHEMA = strict_object(
    merged={"type": "array", "items": strict_object(group={"type": "integer"}, fact={"type": "string"})}
)
WORTH_A_CALL = 6
AT_ONCE = 24
_FLOOR = 0.6
_NEVER_MISSED = 0.85
"""Such a fact stays short, and by itself."""
_LARGEST = 6


def mergeable(item: Item) -> bool:
    return (
        item.status == "current"
        and not item.is_literal
        and not item.fixed
        and item.type not in ("event", "rule")
        and item.importance < _NEVER_MISSED
        and not item.claim
        and not item.expires_at
    )


def components(items: Sequence[Item], likeness: Floats) -> list[list[Item]]:
    """Row n of `likeness` compares item n, a temporary one, with all the items. Lone items are left out."""
    group = list(range(len(items)))
    for place, row in with_pauses(enumerate(likeness)):
        item = items[place]
        alike = np.array([_kind(other) == _kind(item) for other in items])
        alike[place] = False
        nearest = int(np.argmax(np.where(alike, row, -np.inf)))
        joined = {group[place], group[nearest]}
        if alike[nearest] and row[nearest] >= _FLOOR and sum(each in joined for each in group) <= _LARGEST:
            group = [min(joined) if each in joined else each for each in group]
    members = defaultdict(list)
    for item, label in zip(items, group, strict=True):
        members[label].append(item)
    return [each for each in members.values() if len(each) > 1]


def prompt(groups: Sequence[Sequence[Item]]) -> list[dict[str, str]]:
    listed = "\n".join(f"{n}. {' | '.join(one_line(item.text) for item in group)}" for n, group in enumerate(groups, 1))
    return [{"role": "system", "content": prompt_file("merging.txt")}, {"role": "user", "content": listed}]


def faithful(text: str, members: Sequence[Item]) -> bool:
    """Whether a merged sentence has its members' names and numbers and no others, and something of each."""
    words, merged, said = stem_prefixes(text), Particulars(text), " ".join(item.text for item in members)
    return Particulars(said).cover(text, language := language_of(said)) and all(
        merged.cover(item.text, language) and words & stem_prefixes(item.text) for item in members
    )


def _kind(item: Item) -> tuple[object, ...]:
    return item.subject, item.private, item.fiction, item.speaker.casefold()
