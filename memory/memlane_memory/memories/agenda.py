"""The agenda: what happens on which days, by when it happens and not by when it was told."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from dateutil.relativedelta import relativedelta

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.store.items import Item
from memlane_memory.text.dates import local_day

_STEPS = {
    "daily": relativedelta(days=1),
    "weekly": relativedelta(weeks=1),
    "monthly": relativedelta(months=1),
    "yearly": relativedelta(years=1),
}
_LONGEST_STEP_DAYS = {"daily": 1, "weekly": 7, "monthly": 31, "yearly": 366}


class Occurrence(NamedTuple):
    first: date
    last: date
    item: Item


def between(
    snapshot: Snapshot, first: date, last: date, *, fiction: bool = False, limit: int | None = None
) -> list[Occurrence]:
    """Returns what happens on these days, in order, with each repeat by itself.

    A plan that was cancelled or moved is superseded, so only its latest form is here. Past `limit`, it gives up.
    """
    items = snapshot.items
    if not len(items):
        return []
    may_overlap = (items["first_day"] <= last.toordinal()) & (
        items["repeats"] | (items["last_day"] >= first.toordinal())
    )
    rows = np.flatnonzero(items["current"] & items["scheduled"] & may_overlap & (items["fiction"] == fiction))
    every = (occurrence for item in items["item"][rows] for occurrence in occurrences_of(item, first, last))
    occurrences = islice(every, limit)
    return sorted(
        occurrences, key=lambda occurrence: (occurrence.first, occurrence.item.valid_from, occurrence.item.id)
    )


def occurrences_of(item: Item, first: date, last: date) -> Iterator[Occurrence]:
    """Yields each time that the item happens on these days."""
    if not item.days:
        return
    start, end = item.days
    if not item.repeats:
        if start <= last and end >= first:
            yield Occurrence(start, end, item)
        return

    step = _STEPS[item.repeats]
    length = end - start
    if last_repeat(item):
        length = timedelta()
        last = min(last, end)
    if item.expires_at and not item.pinned:
        last = min(last, local_day(item.expires_at - 1, item.utc_offset))

    skipped = max((first - start - length).days // _LONGEST_STEP_DAYS[item.repeats], 0)
    for number in count(skipped):
        # Each time is counted from the first, so that the 31st comes back after a shorter month.
        day = start + step * number
        if day > last:
            return
        if day + length >= first:
            yield Occurrence(day, day + length, item)


def happens_within(item: Item, first: date, last: date) -> bool:
    """Whether the item happens on one of these days. One that names no day goes by the day on which it was said."""
    if not item.days:
        return first <= item.day_said <= last
    return any(True for _ in occurrences_of(item, first, last))


def is_appointment(item: Item) -> bool:
    """Whether the item takes up the user's time, as a daily pill or an anniversary does not."""
    return item.repeats == "weekly" or (item.type == "event" and item.repeats in ("", "monthly"))


def last_repeat(item: Item) -> date | None:
    """Returns the day on which an item's repeats end, if it has one.

    An `until` that comes before the second time is the end of each time, as in "every Tuesday and Wednesday".
    """
    if not item.repeats or not item.days:
        return None
    start, end = item.days
    return end if end >= start + _STEPS[item.repeats] else None
