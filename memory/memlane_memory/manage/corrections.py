"""Keeps an item's text, amount and days in agreement when a person corrects one of them."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from memlane_memory.errors import InvalidInput
from memlane_memory.memories.agenda import last_repeat
from memlane_memory.store.items import Item
from memlane_memory.text.amounts import new_amounts, states, with_amount
from memlane_memory.text.dates import end_of
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of


def dated(fields: Mapping[str, Any], happened_at: datetime) -> dict[str, Any]:
    """Returns a new item's fields with the day of the time that was given, if it is the kind that happens on a day."""
    happens = fields.get("type") == "event" or any(fields.get(name) for name in ("list", "until", "repeats"))
    if happens and not fields.get("date"):
        return {**fields, "date": happened_at.date().isoformat()}
    return dict(fields)


def scheduled(item: Item) -> Item:
    """Returns the item with a first day, if it has an end or repeats. It refuses an end before that day."""
    if not item.date and (item.until or item.repeats):
        item = replace(item, date=item.day.isoformat())
    if item.until and item.until < item.date:
        raise InvalidInput("until: It is before the item's date.", reason="ends_before_start")
    return item


def text_after(old: Item, fields: Mapping[str, Any]) -> str:
    """Returns the item's text with a corrected amount or day in place of the old one, where that can be found."""
    text = old.text
    if fields.get("amount") is not None and old.amount not in (None, fields["amount"]):
        text = with_amount(text, old.amount or 0, fields["amount"], _without_dates(old))

    day = fields.get("date")
    if day and old.days and day != old.day.isoformat() and not old.until:
        mentions = mentions_of(text, language_of(text), old.day_said)
        for mention in mentions:
            if mention.first == mention.last == old.day:
                text = text.replace(mention.phrase, day)
    return text


def overturns(old: Item, fields: Mapping[str, Any]) -> bool:
    """Whether the fields make the words that the item came from untrue, which must then not be recalled as they are."""
    has_new_amount = old.amount is not None and fields.get("amount", old.amount) != old.amount
    has_new_day = old.days is not None and fields.get("date", "") not in ("", old.day.isoformat())
    return has_new_amount or has_new_day


def with_fields(item: Item, fields: Mapping[str, Any]) -> Item:
    """Returns the item with these fields. A span that moves keeps its length, and a plan expires with its new day."""
    new = replace(item, **fields)
    if "amount" in fields:
        new = replace(new, amount_unchecked=False)
    if new.list and not item.list and not item.key:
        new = replace(new, expires_at=None)

    if "date" in fields and not new.date:
        return replace(new, until="", repeats="", date_note="")
    if item.days and new.date and new.day != item.day:
        first = date.fromisoformat(new.date)
        if item.until and not last_repeat(item) and fields.get("until", item.until) == item.until:
            new = replace(new, until=(item.days[1] + (first - item.day)).isoformat())
        new = replace(new, date_note=date_note([Mention("when", first, first, relative=True)]))

    new = scheduled(new)
    if new.expires_at and new.days and (new.days, new.repeats) != (item.days, item.repeats):
        has_no_end = new.repeats and not last_repeat(new)
        new = replace(new, expires_at=None if has_no_end else end_of(new.days[1], new.utc_offset))
    return new


def with_its_amount(new: Item, old: Item) -> Item:
    """Gives a reworded entry the amount that its text now states. If that cannot be told, its list has no total."""
    text = _without_dates(new)
    if old.amount is None or states(text, old.amount) or not states(_without_dates(old), old.amount):
        return new
    candidates = new_amounts(text, old.text)
    if not candidates:
        return new
    if len(candidates) > 1:
        return replace(new, amount=None, amount_unchecked=True)
    sign = -1 if old.amount < 0 else 1
    return replace(new, amount=sign * float(candidates[0]))


def _without_dates(item: Item) -> str:
    """Returns the item's text with blanks in place of its dates, whose numbers are no amounts."""
    text = item.text
    for mention in mentions_of(text, language_of(text), item.day_said):
        text = text.replace(mention.phrase, " " * len(mention.phrase))
    return text
