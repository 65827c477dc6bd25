"""Lists and the agenda as callers see them."""

from dataclasses import dataclass

from memlane_memory.values.views import ItemView


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The count and the sums of a list, or of a group of its entries."""

    name: str
    count: int
    totals: dict[str, float]
    """The sums by unit. It is empty if no entry has an amount, or if any is `unchecked`."""
    unchecked: int = 0
    """The number of entries whose amount could not be checked."""


@dataclass(frozen=True, kw_only=True)
class ListView(Totals):
    by_object: list[Totals]
    by_month: list[Totals]
    by_week: list[Totals]
    """Each week has the date of its Monday as its name."""
    entries: list[ItemView]
    """In the order in which they happened."""


@dataclass(frozen=True)
class AgendaEntry:
    """One time that something happens."""

    date: str
    until: str | None
    """The last day, if it spans several."""
    item: ItemView


@dataclass(frozen=True)
class Rereading:
    """The older messages that the extractor has not read for lists and dates."""

    messages: int
    tokens: int
    """An estimate of what reading them costs."""
    queued: int
    """How many of them wait to be read."""
