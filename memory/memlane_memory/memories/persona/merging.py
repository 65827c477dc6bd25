"""Refines new attributes: each is linked to its nearest neighbour, and the LLM merges each connected component."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from memlane_memory.memories.persona.answers import strict_object
from memlane_memory.memories.persona.extraction import numbered, prompt_file
from memlane_memory.ports import Floats
from memlane_memory.priority import with_pauses
from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes

SCHEMA = strict_object(
    merged={"type": "array", "items": strict_object(group={"type": "integer"}, fact={"type": "string"})}
)
WORTH_A_CALL = 6
_FLOOR = 0.95
_LARGEST = 6


def mergeable(item: Item) -> bool:
    return (
        item.status == "current"
        and not item.quoted
        and not item.pinned
        and item.type != "event"
        and not item.expires_at
    )


def components(items: Sequence[Item], likeness: Floats) -> list[list[Item]]:
    """Row n of `likeness` compares item n, a temporary one, with all the items. Lone items are left out."""
    group = list(range(len(items)))
    for place, row in with_pauses(enumerate(likeness)):
        item = items[place]
        alike = np.array([(other.subject, other.sentiment) == (item.subject, item.sentiment) for other in items])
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
    listed = numbered([" | ".join(item.text for item in group) for group in groups])
    return [{"role": "system", "content": prompt_file("merging.txt")}, {"role": "user", "content": listed}]


def faithful(text: str, members: Sequence[Item]) -> bool:
    """Whether a merged sentence keeps what each member is about, and invents next to nothing."""
    words = stem_prefixes(text)
    said = set().union(*(stem_prefixes(item.text) for item in members))
    return (
        bool(words)
        and all(stem_prefixes(item.object) <= words for item in members)
        and 4 * len(words - said) <= len(words)
    )
