"""Puts the events of a period, or the agenda of the days ahead, into a block, in the order in which they happen.

What no extractor has read is given as the user's own words.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np

from memlane_memory.index.tables import best
from memlane_memory.memories import agenda
from memlane_memory.memories.agenda import Occurrence
from memlane_memory.memories.lists import ItemList, is_secret
from memlane_memory.protocols import Bools
from memlane_memory.recall.block import Section
from memlane_memory.recall.digests.lines import counted, fitting, ids_of, line_of, newsworthiness, span, sums
from memlane_memory.recall.digests.story import names_a_subject
from memlane_memory.recall.draft import Draft
from memlane_memory.store.items import Item
from memlane_memory.text.dates import DAY, EPOCH_DAY, with_weekday
from memlane_memory.text.markup import one_line
from memlane_memory.text.mentions import Period
from memlane_memory.text.names import name_key
from memlane_memory.text.periods import period_asked
from memlane_memory.values.receipts import Why

_WITH_DAYS_NAMED = -3.2
"""The log-odds of a label that are enough if the request names days."""
_WITHOUT_DAYS = 0.5
_SURELY = 1.5
"""From these log-odds on, the digest is taken to be the answer, and the request gets little else."""
_BEYOND_DOUBT = 4
_LIKELY_NEED = 0.5
_UNSURE_TOKENS = 400
_USUAL_DAYS = timedelta(14)
"""The length of the period for a request that names none."""
_A_SEASON = timedelta(100)
"""A request about one subject in a longer period asks for that subject's story."""
_NEARBY = timedelta(3)
"""What is on so soon before or after the days asked for is shown too, since a plan may have moved there."""
_LONGEST_AGENDA = timedelta(366)
_SHARE_OF_ROOM = 0.85
_MOST_OF_ONE_LIST = 6
"""More entries of one list than this, in a period, are given as their count and total."""
_MOST_TRIED = 200
_MOST_LATER = 6
_MOST_LOOKED_AT = 5000
_MOST_DATES = 5
"""The most dates that are written out for something that repeats."""
_MOST_REMARKS = 60


def add_period(draft: Draft) -> bool:
    """Adds what happened in the days that the request may ask about. Returns whether it surely does."""
    odds = draft.ranking.matches.digest_odds["period"]
    if not _is_asked(draft, odds):
        return False
    today = draft.terms.today
    named = period_asked(draft.query.turn.text, today, ahead=False)
    if (not named and odds < _WITHOUT_DAYS) or (named and named[0] > today):
        return False

    is_open_ended = not named or named[1] - named[0] > _A_SEASON
    if is_open_ended and names_a_subject(draft):
        return False

    first, last = named or (today - _USUAL_DAYS, today)
    period = first, min(last, today)
    floor = draft.left - _room(draft, odds)
    _add_events(draft, period, draft.left - floor)
    _add_remarks(draft, _remarks_in(draft, period, must_name_a_day=False), "period", floor)
    return odds >= _SURELY


def add_agenda(draft: Draft) -> bool:
    """Adds what is on in the days ahead that the request may ask about. Returns whether it surely does."""
    matches = draft.ranking.matches
    odds = matches.digest_odds["coming_up"]
    if not _is_asked(draft, odds):
        return False
    today = draft.terms.today
    named = period_asked(draft.query.turn.text, today, ahead=True)
    if not named and odds < _WITHOUT_DAYS:
        return False

    first, last = named or (today, today + _USUAL_DAYS)
    first = max(first, today)
    asked = first, min(last, first + _LONGEST_AGENDA)
    floor = draft.left - _room(draft, odds)
    # A private appointment needs both classifiers to agree, or this one to have no doubt at all.
    is_agreed = matches.has("agenda") or not matches.has_labels
    wants_all = odds >= (_SURELY if is_agreed else _BEYOND_DOUBT) and not matches.has("outward")
    _add_occurrences(draft, asked, draft.left - floor, private_too=wants_all)
    if not named:
        _add_later(draft, asked[1], draft.left - floor)
    _add_remarks(draft, _remarks_in(draft, asked, must_name_a_day=True), "agenda", floor)
    return odds >= _SURELY


def _is_asked(draft: Draft, odds: float) -> bool:
    """Whether a request may ask about the user's days. With weak odds, it must also be likely to need some memory."""
    if odds > 0:
        return True
    return odds >= _WITH_DAYS_NAMED and draft.ranking.need > _LIKELY_NEED and not draft.ranking.matches.has("general")


def _may_tell(draft: Draft, item: Item) -> bool:
    """Whether an item may be shown for its day. Asking about some days is not asking about a secret in them."""
    return not draft.is_unasked_secret(item) and draft.may_tell(item)


def _room(draft: Draft, odds: float) -> float:
    room = _SHARE_OF_ROOM * draft.left
    return room if odds > 0 else min(room, _UNSURE_TOKENS)


def _add_events(draft: Draft, period: Period, room: float) -> None:
    events = [item for item in _events_in(draft, period) if draft.may_count(item)]
    by_list = defaultdict(list)
    for item in events:
        if item.list:
            by_list[name_key(item.list)].append(item)
    long_lists = [ItemList.of(entries) for entries in by_list.values() if len(entries) > _MOST_OF_ONE_LIST]
    long_lists = [each for each in long_lists if not is_secret(each)]
    summed_ids = {item_id for each in long_lists for item_id in each.ids}

    # If not all fit, the most important do, and a long list's entries come last.
    events.sort(key=lambda item: (item.id in summed_ids, -item.importance, -item.valid_from))
    tellable = [item for item in events[:_MOST_TRIED] if _may_tell(draft, item)]
    totals = [_total_line(each) for each in long_lists]
    shown = fitting(tellable, room - sum(map(len, totals)) / 3)
    if not shown:
        return

    # The lines were only estimated, so the least important give way until they fit.
    for count in range(len(shown), 0, -1):
        in_order = sorted(shown[:count], key=lambda item: (item.timeline_day, item.valid_from, item.id))
        lines = [f"What happened, {span(period)}:"]
        lines += [line_of(draft, item, _when(item)) for item in in_order]
        lines += totals
        left_out = len(tellable) - count + len(events[_MOST_TRIED:])
        if left_out:
            lines.append(f"Smaller things are left out here: {left_out}.")
        if draft.add_section(Section.of(lines, in_order, (*ids_of(in_order), *summed_ids)), "period"):
            return


def _events_in(draft: Draft, period: Period) -> list[Item]:
    """Returns what happened in the period. What names no day is taken to have happened when it was told."""
    snapshot = draft.snapshot
    items = snapshot.items
    if not len(items):
        return []
    first, last = period
    occurrences = agenda.between(snapshot, first, last, fiction=draft.is_fiction)
    dated = dict.fromkeys(each.item for each in occurrences if not each.item.repeats and each.item.origin != "verbatim")

    day_said = items["valid_from"] // DAY + EPOCH_DAY
    is_near = (day_said >= first.toordinal() - 1) & (day_said <= last.toordinal() + 1)
    is_undated_event = items["current"] & (items["type"] == "event") & ~items["scheduled"]
    told = items["item"][is_near & (is_undated_event | items["ending"]) & (items["fiction"] == draft.is_fiction)]
    # An open task or a draft's point is not something that happened.
    undated = [item for item in told if item.is_ending or not item.list or item.amount is not None]
    return [*dated, *(item for item in undated if item.origin != "verbatim" and first <= item.timeline_day <= last)]


def _when(item: Item) -> str:
    if not item.days or item.day != item.timeline_day:
        return f"told {item.day_said}"
    return span(item.days)


def _total_line(entries: ItemList) -> str:
    total = f", total {sums(entries.tally)}" if entries.tally.totals else ""
    return f'List "{one_line(entries.name)}" in those days: {counted(entries.tally.count)}{total}.'


def _add_occurrences(draft: Draft, asked: Period, room: float, *, private_too: bool) -> None:
    first, last = asked
    today = draft.terms.today
    since = max(first - _NEARBY, today)
    around = agenda.between(draft.snapshot, since, last + _NEARBY, fiction=draft.is_fiction)

    inside = defaultdict[Item, list[Occurrence]](list)
    nearby = defaultdict[Item, list[Occurrence]](list)
    for occurrence in around:
        item = occurrence.item
        # What was told as done, such as this morning's payment, is not coming up.
        is_done = item.amount is not None and not item.repeats and occurrence.last <= item.day_said
        if is_done or item.origin == "verbatim" or not draft.may_count(item):
            continue
        if occurrence.first <= last and occurrence.last >= first:
            inside[item].append(occurrence)
        else:
            nearby[item].append(occurrence)

    def is_an_appointment(item: Item) -> bool:
        return private_too and agenda.is_appointment(item)

    tellable = [item for item in list(inside)[:_MOST_TRIED] if is_an_appointment(item) or _may_tell(draft, item)]
    shown = fitting(tellable, room)
    others = [item for item in list(nearby)[:_MOST_TRIED] if item not in inside and _may_tell(draft, item)]
    beside = fitting(others, room / 4) if len(shown) == len(tellable) else []
    is_withholding = len(tellable) < len(inside) and last - first <= _NEARBY

    def section(count: int, beside: Sequence[Item]) -> Section:
        lines = [f"Agenda, {span(asked)}:" if tellable else f"Agenda, {span(asked)}: nothing to show."]
        lines += [_agenda_line(draft, inside[item]) for item in shown[:count]]
        if count < len(tellable):
            lines.append(f"Later things are left out here: {len(tellable) - count}.")
        if is_withholding:
            lines.append("Not all that is on then is shown here.")
        if beside:
            lines.append("On nearby days:")
            lines += [_agenda_line(draft, nearby[item]) for item in beside]
        items = [*shown[:count], *beside]
        return Section.of(lines, items, ids_of(items))

    if not tellable and not beside:
        return
    # The lines were only estimated, so fewer are tried until they fit.
    if not draft.add_section(section(len(shown), beside), "agenda"):
        for count in range(len(shown), -1, -1):
            if draft.add_section(section(count, ()), "agenda"):
                break


def _add_later(draft: Draft, after: date, room: float) -> None:
    """Adds the next few things after the usual days, for a request that has not said how far ahead it looks."""
    occurrences = agenda.between(
        draft.snapshot, after + timedelta(1), after + _LONGEST_AGENDA, fiction=draft.is_fiction, limit=_MOST_LOOKED_AT
    )
    firsts: dict[Item, Occurrence] = {}
    for occurrence in occurrences:
        item = occurrence.item
        if item.repeats in ("", "yearly") and item.origin != "verbatim" and item.id not in draft.in_sections:
            firsts.setdefault(item, occurrence)

    tellable = [item for item in list(firsts)[:_MOST_TRIED] if draft.may_count(item) and _may_tell(draft, item)]
    shown = fitting(tellable[:_MOST_LATER], room)
    if shown:
        lines = [f"The next things after {after}:", *(_agenda_line(draft, [firsts[item]]) for item in shown)]
        draft.add_section(Section.of(lines, shown, ids_of(shown)), "agenda")


def _agenda_line(draft: Draft, occurrences: Sequence[Occurrence]) -> str:
    """Returns one line for all the times that an item happens."""
    item = occurrences[0].item
    written = []
    for first, last, _ in occurrences[:_MOST_DATES]:
        written.append(with_weekday(first) if first == last else f"{with_weekday(first)} to {with_weekday(last)}")
    when = ", ".join(written)
    if item.repeats == "daily" or len(occurrences) > _MOST_DATES:
        when = f"from {written[0]} to {occurrences[-1].last}"
    return line_of(draft, item, when, item.repeats)


def _remarks_in(draft: Draft, period: Period, *, must_name_a_day: bool) -> Bools:
    """Tells which passages are the user's undistilled statements about these days."""
    snapshot = draft.snapshot
    passages = snapshot.passages
    first, last = (day.toordinal() for day in period)
    is_remark = snapshot.own_words & ~snapshot.distilled & (passages["role"] == "user")
    is_in_period = (passages["first_day"] <= last) & (passages["last_day"] >= first)
    is_precise = passages["last_day"] - passages["first_day"] <= max(last - first, 31)
    # A passage that names two days spans all those between them.
    ends_in_period = (passages["last_day"] >= first) & (passages["last_day"] <= last)
    wanted: Bools = is_remark & ((is_in_period & is_precise) | (ends_in_period & must_name_a_day))
    if must_name_a_day:
        day_said = (passages["created_at"] + 60 * passages["utc_offset"]) // DAY + EPOCH_DAY
        wanted &= (passages["last_day"] > day_said) | (passages["date_note"] != "")
    return wanted


def _add_remarks(draft: Draft, wanted: Bools, why: Why, floor: float) -> None:
    rows = np.flatnonzero(wanted)
    if not len(rows):
        return
    for row in rows[best(newsworthiness(draft)[rows], _MOST_REMARKS)].tolist():
        if draft.left < floor or not draft.add_passage(row, why):
            break
