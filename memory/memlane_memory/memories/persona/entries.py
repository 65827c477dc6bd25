"""The entries of lists and of the agenda, as the extractor gives them.

`with_days` and `with_list` check a finding's fields. `is_told_again` tells one payment told twice from two payments.
"""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, cast, get_args

from memlane_memory.memories.agenda import last_repeat
from memlane_memory.memories.persona.extraction import Line, text_field
from memlane_memory.store.items import Item
from memlane_memory.text.amounts import amounts_in, implies, read_amount, states
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import end_of
from memlane_memory.text.mentions import Mention
from memlane_memory.text.names import name_key, unit_key
from memlane_memory.text.particulars import capitalised
from memlane_memory.text.patterns import Pattern
from memlane_memory.values.entries import FIRST_DAY, LARGEST_AMOUNT, LAST_DAY, LONGEST_LIST_NAME, LONGEST_UNIT
from memlane_memory.values.views import Repeats

_FARTHEST_DAYS = 100 * 365
"""The model's date is ignored if it is more days than this from the message."""
_LATER_THAT_DAY = 3600
"""The seconds after which someone who logs things as they happen is taken to tell of a new one."""
_ANOTHER = Pattern(
    r"""(?xi) \b(?:another|second|2nd|third|more|más|otr[oa]|segund[oa]|outr[oa]|mais\ uma?|autre|deuxième|altr[oa]
    |noch\ ein\w*|zweite\w?|nog\ een|ещё|еще|второ\w+|втор[ау]\w)\b | 又|再|第二|もう一|また|또"""
)


def with_days(item: Item, entry: dict[str, Any], mentions: Sequence[Mention], lasts: int | None) -> Item:
    """Returns the item with its `date`, `until` and `repeats`, and an expiry that does not come before those end."""
    first = plausible(date_of(entry), item.day_said)
    last = plausible(date_of(entry, "until"), item.day_said)
    repeats = text_field(entry, "repeats").lower()
    named_days = {day for mention in mentions for day in (mention.first, mention.last)}
    if not first and item.type == "event" and len(named_days) == 1:
        first = plausible(named_days.pop(), item.day_said)
    if not first and (last or repeats == "daily"):
        first = item.day_said
    if not first:
        return item

    item = replace(item, date=first.isoformat())
    if last and last > first:
        item = replace(item, until=last.isoformat())
    if repeats in get_args(Repeats):
        item = replace(item, repeats=cast(Repeats, repeats))

    if not lasts:
        return item
    if item.repeats:
        last = last_repeat(item) or max(first, item.day_said) + timedelta(lasts)
    if last and last > item.day_said:
        return replace(item, expires_at=end_of(last, item.utc_offset))
    return item


def with_list(item: Item, entry: dict[str, Any], line: Line) -> Item:
    """Returns the item with its list, and with its amount if the words state that."""
    name = text_field(entry, "list", LONGEST_LIST_NAME)
    if name and item.type != "rule":
        # An entry stays on its list until it is done or dropped, however long the model thought that it would last.
        item = replace(item, list=name, expires_at=None, temporary=False)

    amount = read_amount(entry.get("amount"), LARGEST_AMOUNT)
    if amount is None:
        return item

    quote = item.evidence[0].quote
    said = line.words.text
    is_said = states(said, amount) or implies(quote, amount, f"{item.text} {said}")
    # A number in the fact that is not in the message has been shown elsewhere, or the fact would fail its check.
    if is_said or (states(item.text, amount) and amounts_in(said)):
        return replace(item, amount=amount, unit=text_field(entry, "unit", LONGEST_UNIT))
    return replace(item, amount_unchecked=True, unit=text_field(entry, "unit", LONGEST_UNIT))


def plausible(day: date | None, said: date) -> date | None:
    """Returns the model's date, unless it is absurdly far from the day on which it was said."""
    if day and abs(day - said).days <= _FARTHEST_DAYS and FIRST_DAY <= day <= LAST_DAY:
        return day
    return None


def date_of(entry: dict[str, Any], name: str = "date") -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text_field(entry, name))
    return None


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
    if _name_two_things(new, old):
        return False

    # Two things of one kind may cost the same. One payment's tellings share most of their other words too.
    words = stem_prefixes(new.text)
    old_words = stem_prefixes(old.text)
    is_same_object = name_key(new.object) == name_key(old.object)
    in_common = len(words & old_words) / max(min(len(words), len(old_words)), 1)
    return in_common >= (0.7 if is_same_object else 1)


def _name_two_things(new: Item, old: Item) -> bool:
    """Whether each entry has a word that the other lacks, such as who was paid.

    Someone who looks back on a payment days later uses other words for it, so only names count then.
    """
    new_words = _own_words(new, old)
    old_words = _own_words(old, new)
    if new.day_said != old.day_said:
        new_words &= stem_prefixes(" ".join(capitalised(new.text)))
        old_words &= stem_prefixes(" ".join(capitalised(old.text)))
    return bool(new_words and old_words)


def _own_words(item: Item, other: Item) -> set[str]:
    """Returns the words with which the user told the item, and that the other lacks. Its verb does not count."""
    _, _, after_verb = item.text.partition(" ")
    said = stem_prefixes(after_verb or item.text) & stem_prefixes(item.evidence[0].quote)
    return said - stem_prefixes(f"{other.text} {other.evidence[0].quote}")
