"""Shows a memory's lists and its agenda to their owner."""

from collections.abc import Mapping
from datetime import date, timedelta

from memlane_memory.errors import InvalidInput, NotFound
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.manage.listings import IsPrivate, item_view
from memlane_memory.memories import agenda
from memlane_memory.memories.lists import ItemList, is_secret, lists_in
from memlane_memory.text.names import name_key
from memlane_memory.values.entries import FIRST_DAY, LAST_DAY
from memlane_memory.values.lists import AgendaEntry, ListView, Totals

_USUAL_AGENDA = timedelta(29)
_LONGEST_AGENDA_DAYS = 3660
_MOST_ON_THE_AGENDA = 20_000


def overview(snapshot: Snapshot, now: float, is_private: IsPrivate | None, *, fiction: bool) -> list[Totals]:
    """Returns each list's count and totals, by name. With `is_private`, private matters and projects are left out."""
    lists = [stored.whole for stored in lists_in(snapshot, now, fiction=fiction, projects=not is_private).values()]
    shown = [each for each in lists if not is_private or not _is_private_matter(each, is_private)]
    return sorted((_totals(each.name, each) for each in shown), key=lambda totals: totals.name.casefold())


def named(snapshot: Snapshot, name: str, now: float, *, fiction: bool, projects: bool = True) -> ItemList:
    stored = lists_in(snapshot, now, fiction=fiction, projects=projects).get(name_key(name))
    if not stored:
        raise NotFound("There is no list with this name.")
    return stored.whole


def list_view(
    whole: ItemList, since: date | None, until: date | None, limit: int | None, is_private: IsPrivate | None
) -> ListView:
    """Returns a list's totals for some days, and up to `limit` of the latest entries.

    With `is_private`, a private entry is counted and not shown, unless that matter is the very list that was named.
    """
    first = since or date.min
    last = until or date.max
    _require_in_order(first, last)
    asked = whole.between(first, last)

    shown = asked
    if is_private and not _is_private_matter(whole, is_private):
        shown = asked.only(lambda item: not is_private(item))
    shown_ids = set(shown.ids)
    by_object = {name: group for name, group in asked.by_object.items() if not shown_ids.isdisjoint(group.ids)}

    entries = shown.entries if limit is None else shown.entries[max(len(shown.entries) - limit, 0) :]
    return ListView(
        **vars(_totals(whole.name, asked)),
        by_object=_each(by_object),
        by_month=_each(asked.by_month),
        by_week=_each(asked.by_week),
        entries=list(map(item_view, entries)),
    )


def agenda_of(
    snapshot: Snapshot, since: date, until: date | None, today: date, is_private: IsPrivate | None, *, fiction: bool
) -> list[AgendaEntry]:
    """Returns what happens on some days. With `is_private`, the only private things are appointments yet to come."""
    until = until or min(since, LAST_DAY) + _USUAL_AGENDA
    _require_in_order(since, until)
    if since < FIRST_DAY or until > LAST_DAY or (until - since).days > _LONGEST_AGENDA_DAYS:
        raise InvalidInput(
            f"An agenda covers at most ten years, between {FIRST_DAY.year} and {LAST_DAY.year}.", reason="too_many_days"
        )

    occurrences = agenda.between(snapshot, since, until, fiction=fiction, limit=_MOST_ON_THE_AGENDA + 1)
    if len(occurrences) > _MOST_ON_THE_AGENDA:
        raise InvalidInput(
            f"These days have more than {_MOST_ON_THE_AGENDA:,} entries. Ask for fewer days.", reason="too_many_days"
        )

    if is_private:
        occurrences = [
            each
            for each in occurrences
            if not each.item.project
            if (each.last >= today and agenda.is_appointment(each.item)) or not is_private(each.item)
        ]

    by_id = {occurrence.item.id: occurrence.item for occurrence in occurrences}
    views = {item_id: item_view(item) for item_id, item in by_id.items()}
    return [
        AgendaEntry(first.isoformat(), None if last == first else last.isoformat(), views[item.id])
        for first, last, item in occurrences
    ]


def _is_private_matter(entries: ItemList, is_private: IsPrivate) -> bool:
    return is_secret(entries) or all(map(is_private, entries.entries))


def _require_in_order(since: date, until: date) -> None:
    if until < since:
        raise InvalidInput("until: It is before since.", reason="ends_before_start")


def _each(groups: Mapping[str, ItemList]) -> list[Totals]:
    return [_totals(name, group) for name, group in groups.items()]


def _totals(name: str, entries: ItemList) -> Totals:
    tally = entries.tally
    totals = {unit: float(total) for unit, total in tally.totals.items()}
    return Totals(name=name, count=tally.count, totals=totals, unchecked=tally.unchecked)
