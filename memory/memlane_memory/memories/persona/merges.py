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
"""The fewest new attributes for which a call to merge them is made."""
AT_ONCE = 24
"""The most new attributes that one call merges."""
_LEAST_LIKENESS = 0.6
_NEVER_MISSED = 0.85
"""A fact of this importance or more is not merged: it stays short, and by itself."""
_LARGEST_GROUP = 6


def mergeable(item: Item) -> bool:
    return (
        item.status == "current"
        and not item.is_literal
        and not item.fixed
        and item.type not in ("event", "rule")
        and item.importance < _NEVER_MISSED
        and not item.claim
        and not item.expires_at
        and not item.list
        and not item.repeats
    )


def components(items: Sequence[Item], likeness: Floats) -> list[list[Item]]:
    """Returns the groups that form when each temporary item is linked to its nearest neighbour of the same kind.

    Row n of `likeness` compares item n, a temporary one, with all the items. Lone items are left out.
    """
    labels = list(range(len(items)))  # Items with the same label are in one group.
    for place, row in with_pauses(enumerate(likeness)):
        item = items[place]
        is_candidate = np.array([_kind(other) == _kind(item) for other in items])
        is_candidate[place] = False
        nearest = int(np.argmax(np.where(is_candidate, row, -np.inf)))
        if is_candidate[nearest] and row[nearest] >= _LEAST_LIKENESS:
            joined = {labels[place], labels[nearest]}
            joined_size = sum(label in joined for label in labels)
            if joined_size <= _LARGEST_GROUP:
                labels = [min(joined) if label in joined else label for label in labels]

    groups = defaultdict(list)
    for item, label in zip(items, labels, strict=True):
        groups[label].append(item)
    return [group for group in groups.values() if len(group) > 1]


def prompt(groups: Sequence[Sequence[Item]]) -> list[dict[str, str]]:
    lines = []
    for number, group in enumerate(groups, 1):
        facts = " | ".join(one_line(item.text) for item in group)
        lines.append(f"{number}. {facts}")
    listed = "\n".join(lines)
    return [{"role": "system", "content": prompt_file("merging.txt")}, {"role": "user", "content": listed}]


def faithful(text: str, members: Sequence[Item]) -> bool:
    """Whether a merged sentence has its members' names and numbers and no others, and something of each."""
    members_text = " ".join(item.text for item in members)
    language = language_of(members_text)
    if not Particulars(members_text).cover(text, language):
        return False

    words = stem_prefixes(text)
    merged = Particulars(text)
    return all(merged.cover(item.text, language) and words & stem_prefixes(item.text) for item in members)


def _kind(item: Item) -> tuple[object, ...]:
    """Returns what two items must have in common to be merged."""
    return item.subject, item.private, item.fiction, item.speaker.casefold(), item.project
