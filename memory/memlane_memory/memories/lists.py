"""Lists: the sets of items that a user may want listed, counted or summed. All their arithmetic is done here."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from operator import attrgetter

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.protocols import Ints
from memlane_memory.store.items import Item
from memlane_memory.text.amounts import exact
from memlane_memory.text.names import may_be_one_currency, name_key, unit_key
from memlane_memory.text.private_terms import has_private_term


@dataclass(frozen=True)
class Tally:
    """The count and the totals of some entries."""

    count: int
    totals: dict[str, Decimal]
    """The sums by unit. There are none if an entry's amount could not be checked."""
    with_amount: int
    unchecked: int


@dataclass(frozen=True)
class ItemList:
    name: str
    entries: Sequence[Item]
    """In the order in which they happened."""
    units: dict[str, str]
    """For each way in which the entries write a unit, the one under which it is summed."""

    @classmethod
    def of(cls, entries: Sequence[Item]) -> "ItemList":
        """Returns the list of these entries, which come oldest first. It has the name that the first one gives it."""
        in_order = sorted(entries, key=lambda item: (item.day, item.valid_from, item.id))
        units = _common_units(item.unit for item in entries if item.amount is not None)
        return cls(entries[0].list, in_order, units)

    def only(self, wanted: Callable[[Item], bool]) -> "ItemList":
        return ItemList(self.name, list(filter(wanted, self.entries)), self.units)

    def with_clue(self, clue: str) -> "ItemList":
        return ItemList(self.name, [item for item in self.entries if clue in item.clues], self.units)

    def between(self, first: date, last: date) -> "ItemList":
        start = bisect_left(self.entries, first, key=attrgetter("day"))
        end = bisect_right(self.entries, last, key=attrgetter("day"))
        if end - start == len(self.entries):
            return self  # It keeps the totals that it has worked out.
        return ItemList(self.name, self.entries[start:end], self.units)

    @cached_property
    def tally(self) -> Tally:
        totals = defaultdict[str, Decimal](Decimal)
        with_amount = 0
        for item in self.entries:
            if item.amount is not None:
                totals[self.units[item.unit]] += exact(item.amount)
                with_amount += 1
        unchecked = sum(item.amount_unchecked for item in self.entries)
        return Tally(len(self.entries), {} if unchecked else dict(totals), with_amount, unchecked)

    @cached_property
    def by_object(self) -> dict[str, "ItemList"]:
        """The groups of entries that have one `object`, under its first spelling."""
        groups = self._grouped(lambda item: name_key(item.object))
        return {group.entries[0].object: group for group in groups.values()}

    @cached_property
    def by_month(self) -> dict[str, "ItemList"]:
        return self._grouped(lambda item: item.day.isoformat()[:7])

    @cached_property
    def by_week(self) -> dict[str, "ItemList"]:
        """The groups of entries of one week, under the date of its Monday."""
        return self._grouped(lambda item: str(item.day - timedelta(item.day.weekday())))

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return tuple(item.id for item in self.entries)

    @cached_property
    def is_dated(self) -> bool:
        """Whether it records things that happened. Tasks and the points of a draft do not happen on a day."""
        dated = sum(item.amount is not None or (item.day <= item.day_said and bool(item.date)) for item in self.entries)
        return 2 * dated > len(self.entries)

    def _grouped(self, key: Callable[[Item], str]) -> dict[str, "ItemList"]:
        groups = defaultdict(list)
        for item in self.entries:
            groups[key(item)].append(item)
        return {name: ItemList(self.name, entries, self.units) for name, entries in groups.items()}


@dataclass(frozen=True, eq=False)
class StoredList:
    whole: ItemList
    rows: Ints
    """The rows of its entries among the snapshot's items."""


def lists_in(snapshot: Snapshot, now: float, *, fiction: bool = False, projects: bool = True) -> dict[str, StoredList]:
    """Returns the lists by `name_key`, with the entries that hold. A story's lists are apart from the real ones."""
    items = snapshot.items
    if not len(items):
        return {}
    is_entry = items["listed"] & items["current"] & (items["expires_at"] > now) & (items["fiction"] == fiction)
    if not projects:
        is_entry &= ~items["project"].astype(bool)

    def group() -> dict[str, StoredList]:
        rows_by_key = defaultdict(list)
        for row in np.flatnonzero(is_entry).tolist():
            rows_by_key[name_key(items["item"][row].list)].append(row)
        return {
            key: StoredList(ItemList.of(list(items["item"][rows])), np.array(rows)) for key, rows in rows_by_key.items()
        }

    # Entries only leave with time, so their number tells whether the cached lists still hold.
    return items.derived(("lists", fiction, projects, int(is_entry.sum())), group)


def is_secret(entries: ItemList) -> bool:
    """Whether a list's very name would tell a private matter: it has a private term, or most entries are private."""
    private = sum(bool(item.private) for item in entries.entries)
    return 2 * private > len(entries.entries) or has_private_term(entries.name)


def _common_units(written: Iterable[str]) -> dict[str, str]:
    """Maps each unit to the first spelling of it. A sign such as "$" joins the one currency that it can stand for."""
    spellings = dict.fromkeys(written)
    first_spellings: dict[str, str] = {}
    for unit in spellings:
        first_spellings.setdefault(unit_key(unit), unit)

    units = {}
    for unit in spellings:
        codes = [code for code in first_spellings.values() if may_be_one_currency(unit, code)]
        units[unit] = codes[0] if len(codes) == 1 else first_spellings[unit_key(unit)]
    return units
