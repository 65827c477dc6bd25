"""Tells a list's entry that is told twice, such as one payment, from a second entry like it."""

from collections.abc import Set

from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.names import name_key, unit_key
from memlane_memory.text.patterns import Pattern

_LATER_THAT_DAY = 3600
"""The seconds after which someone who logs things as they happen is taken to tell of a new one."""
_ANOTHER = Pattern(
    r"""(?xi) \b(?:another|second|2nd|third|more|más|otr[oa]|segund[oa]|outr[oa]|mais\ uma?|autre|deuxième|altr[oa]
    |noch\ ein\w*|zweite\w?|nog\ een|ещё|еще|второ\w+|втор[ау]\w)\b | 又|再|第二|もう一|また|또"""
)


def is_told_again(new: Item, old: Item, shown: Set[int]) -> bool:
    """Whether `new`, which the extractor has added, only repeats the entry `old`. It was shown the ids in `shown`.

    The extractor is asked to say when it means one more like a known entry, but does not always see that entry.
    """
    if not _are_alike(new, old):
        return False
    if new.amount is None and not new.date:
        return True  # A task, or a point, is on its list once.

    quote = new.evidence[0].quote
    is_same_message = new.evidence[0].message_id == old.evidence[0].message_id
    if is_same_message or _ANOTHER.search(f"{quote} {new.text}"):
        return False
    is_logged_live = new.day == new.day_said and new.valid_from - old.valid_from >= _LATER_THAT_DAY
    return not (old.id in shown and is_logged_live)


def _are_alike(new: Item, old: Item) -> bool:
    if name_key(new.list) != name_key(old.list) or new.amount != old.amount:
        return False
    if new.amount is None:
        is_same_day = new.day == old.day or not new.date
        return new.wording == old.wording and is_same_day
    if new.day != old.day or unit_key(new.unit) != unit_key(old.unit):
        return False
    if new.wording == old.wording:
        return True

    # Two things of one kind may cost the same. One payment's tellings share most of their other words too.
    words = stem_prefixes(new.text)
    old_words = stem_prefixes(old.text)
    is_same_object = name_key(new.object) == name_key(old.object)
    in_common = len(words & old_words) / max(min(len(words), len(old_words)), 1)
    return in_common >= (0.7 if is_same_object else 1)
