"""Puts the lists that a request is about into its block, with counts and totals that code has worked out.

A list that does not fit gives its totals and its latest entries, and says how many are left out. A private entry is
counted, but neither shown nor named unless the request asks about it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from propcache import cached_property

from memlane_memory.index.tables import best
from memlane_memory.memories.lists import ItemList, StoredList, is_secret
from memlane_memory.memories.persona.search import successor
from memlane_memory.recall.block import Section
from memlane_memory.recall.digests.lines import counted, fitting, ids_of, line_of, quantity, span, sums
from memlane_memory.recall.digests.list_choice import lists_asked_for
from memlane_memory.recall.draft import Draft
from memlane_memory.store.items import Item
from memlane_memory.text.clues import clues_of, stem_prefixes, words_of
from memlane_memory.text.markup import one_line
from memlane_memory.text.mentions import Period
from memlane_memory.text.names import is_of_income, name_key, name_share
from memlane_memory.text.periods import period_asked
from memlane_memory.text.tokens import count_tokens

_MOST_WITH_ENTRIES = 3
_HEADING_TOKENS = 45
_SHARE_OF_ROOM = 0.85
_SHORT = 12
"""A list of up to so many entries needs no subtotals by week or month."""
_LATEST_OF_A_LONG_LIST = 300
"""The tokens for the latest entries of a list that cannot be shown whole."""
_MOST_GROUPS = 24
_MOST_WEEKS = 10
_MOST_ASKED_GROUPS = 2
_MOST_TRIED = 200
_EASILY_CONFUSED = 1
"""Within these log-odds of each other, a request may ask for the finished tasks as well as for the open ones."""
_MOST_STRAYS = 2
_STRAY_MARGIN = 0.03


def add_lists(draft: Draft) -> bool:
    """Adds the lists that the request may be about. Returns whether it surely is."""
    choice = lists_asked_for(draft)
    if not choice.lists:
        return False

    period = period_asked(draft.query.turn.text, draft.terms.today, ahead=False)
    every = [_Digest(draft, stored, period) for stored in (*choice.lists, *choice.summed)]
    digests = [digest for digest in every if digest.may_be_named]
    with_entries = [digest for digest in digests[:_MOST_WITH_ENTRIES] if digest.stored in choice.lists]
    for place, digest in enumerate(digests):
        # Each list leaves room for the headings of those after it.
        room = _SHARE_OF_ROOM * (draft.left - _HEADING_TOKENS * (len(digests) - place - 1))
        digest.add(max(room, 0) if place < len(with_entries) else 0)
    if any(digest.is_in_the_block for digest in digests):
        _add_sum_of_lists(draft, every)
    if choice.is_sure and with_entries:
        _add_strays(draft, with_entries[0].stored)

    odds = draft.ranking.matches.digest_odds
    if odds["finished_tasks"] > max(odds["open_tasks"] - _EASILY_CONFUSED, 0):
        for digest in digests[:_MOST_WITH_ENTRIES]:
            _add_finished(draft, digest.whole.name)
    return choice.is_sure and any(digest.is_in_the_block for digest in digests)


def note_what_is_unread(draft: Draft) -> None:
    """Warns that a list may lack its latest entries, if the block has messages that the extractor has yet to read."""
    snapshot = draft.snapshot
    has_a_list = any(why == "list" for why in draft.item_reasons.values())
    unread = (row for row in draft.passages if not snapshot.distilled[row] and snapshot.passages["role"][row] == "user")
    if has_a_list and any(True for _ in unread):
        draft.add_section(Section.of(["The latest messages below may not be counted in a list yet."]), "list")


def _add_strays(draft: Draft, stored: StoredList) -> None:
    """Adds the events that are on no list, but are as like this one's entries as those are like each other.

    The first time that something happens, an extractor cannot know that it will happen again.
    """
    items = draft.snapshot.items
    rows = stored.rows
    if not stored.whole.is_dated or not 1 < len(rows) <= _SHORT or not items.scales[rows].all():
        return
    vectors = items.vectors(rows)
    total = vectors.sum(axis=0)
    among_entries = (vectors @ total - 1) / (len(rows) - 1)
    likeness = items.all_cosines(total / len(rows))

    is_event = items["current"] & (items["type"] == "event") & ~items["listed"]
    is_stray = is_event & (likeness >= among_entries.min() - _STRAY_MARGIN)
    strays = np.flatnonzero(is_stray)
    draft.add_items(items["item"][strays[best(likeness[strays], _MOST_STRAYS)]], "matches")


def _add_finished(draft: Draft, name: str) -> None:
    """Adds the tasks that have left a list, for a request that asks what has been done."""
    key = name_key(name)
    gone = [
        item for item in draft.snapshot.all_items if item.list and item.status == "superseded" and not item.is_ending
    ]
    endings = {}
    for item in gone[::-1][:_MOST_TRIED]:
        latest = successor(draft.snapshot, item)
        has_left = latest.status == "superseded" or name_key(latest.list) != key
        if name_key(item.list) == key and has_left and draft.may_count(latest) and draft.may_tell(latest):
            endings[latest.id] = latest

    shown = fitting(endings.values(), _SHARE_OF_ROOM * draft.left)[::-1]
    lines = [f'No longer on "{one_line(name)}":']
    for item in shown:
        is_ticked_off = item.status == "superseded" and not item.is_ending
        lines.append(line_of(draft, item, note="done" if is_ticked_off else ""))
    if shown:
        draft.add_section(Section.of(lines, shown, ids_of(shown)), "list")


def _add_sum_of_lists(draft: Draft, digests: Sequence["_Digest"]) -> None:
    """Adds the sum over several lists in one unit, for a request that spans them. Income is not added to spending."""
    wants_income = is_of_income(draft.query.turn.text) or is_of_income(digests[0].whole.name)
    with_amounts = [digest for digest in digests if digest.asked.tally.with_amount or digest.asked.tally.unchecked]
    summed = [digest for digest in with_amounts if is_of_income(digest.whole.name) == wants_income]
    if len(summed) < 2:
        return
    together = ItemList.of([item for digest in summed for item in digest.asked.entries])
    if not 0 < len(together.tally.totals) < sum(len(digest.asked.tally.totals) for digest in summed):
        return

    which = "These lists"
    apart = [digest for digest in with_amounts if digest not in summed and digest.is_in_the_block]
    if apart:
        names = ", ".join(f'"{one_line(digest.whole.name)}"' for digest in apart)
        which += f", without {names},"
    if not all(digest.is_in_the_block for digest in summed):
        which += " and others that are not shown"
    draft.add_section(Section.of([f"{which} together: {sums(together.tally)}."], (), together.ids), "list")


@dataclass(eq=False)
class _Digest:
    """One list, as one request is told it."""

    draft: Draft
    stored: StoredList
    named_period: Period | None
    is_in_the_block: bool = False

    @cached_property
    def whole(self) -> ItemList:
        """The entries that count for this request."""
        if self.draft.withheld or self.draft.is_group:
            return self.stored.whole.only(self.draft.may_count)
        return self.stored.whole

    @cached_property
    def period(self) -> Period | None:
        """The days that the request names. Tasks and points are open whenever they were told."""
        # In "my summer trip" or "my Sunday runs", the words for a period are the list's name.
        if not self.named_period or not self.whole.is_dated:
            return None
        is_its_name = period_asked(self.whole.name, self.draft.terms.today, ahead=False) == self.named_period
        return None if is_its_name else self.named_period

    @cached_property
    def asked(self) -> ItemList:
        return self.whole.between(*self.period) if self.period else self.whole

    @cached_property
    def may_be_named(self) -> bool:
        if self._is_secret and not self._is_named:
            return self.draft.disclosure.sounds_private and self._asks_for_a_private_entry
        return self._has_one_to_show(self.whole)

    @cached_property
    def _is_secret(self) -> bool:
        return is_secret(self.whole)

    def add(self, room: float) -> None:
        """Adds the list with as many entries as fit in `room`, and with fewer subtotals if even those do not."""
        draft = self.draft
        if not room:
            section = Section.of([f"{self._heading(briefly=True)} Not listed here."], (), self.whole.ids)
            self.is_in_the_block = draft.add_section(section, "list")
            return

        entries = self.asked.entries
        # Privacy is judged only for as many entries as could fit.
        tellable = list(islice(filter(self._may_show, reversed(entries)), _MOST_TRIED))
        shown = fitting(tellable, room - count_tokens(self._heading()))
        is_whole = len(shown) == len(tellable) < _MOST_TRIED
        subtotals = list(self._subtotals(is_whole=is_whole))
        room -= count_tokens("\n".join([self._heading(), *subtotals]))
        if not is_whole:
            latest = [item for group in self._asked_groups.values() for item in reversed(group.entries)]
            candidates = filter(self._may_show, latest) if latest else tellable
            limit = min(room, _LATEST_OF_A_LONG_LIST) if self.whole.is_dated else room
            shown = fitting(candidates, limit)

        for these_subtotals, these_entries in ((subtotals, shown), ([], shown), (subtotals[:1], []), ([], [])):
            if draft.add_section(self._section(these_subtotals, these_entries), "list"):
                self.is_in_the_block = True
                return

    def _section(self, subtotals: Sequence[str], shown: Sequence[Item]) -> Section:
        lines = [self._heading(), *subtotals]
        left_out = len(self.asked.entries) - len(shown)
        if left_out:
            lines.append(f"Only part of it is shown: {counted(left_out)} left out here, but counted above.")

        in_order = sorted(shown, key=lambda item: (item.day, item.valid_from, item.id))
        for item in in_order:
            when = str(item.day) if self.whole.is_dated or item.date else ""
            lines.append(line_of(self.draft, item, when))
        return Section.of(lines, in_order, self.whole.ids)

    def _heading(self, *, briefly: bool = False) -> str:
        name = one_line(self.whole.name)
        days = f", {span(self.period)}" if self.period else ""
        heading = f'List "{name}"{days}: {_summed(self.asked, briefly=briefly)}.'
        if not briefly and len(self.asked.entries) < len(self.whole.entries):
            heading += f" Over all time: {_summed(self.whole, briefly=True)}."
        return heading

    def _subtotals(self, *, is_whole: bool) -> Iterator[str]:
        """Yields the subtotals that the entries do not make plain by themselves."""
        asked = self.asked
        is_long = len(asked.entries) > _SHORT or not is_whole
        if 1 < len(asked.by_object) < len(asked.entries) and (asked.tally.totals or is_long):
            groups = self._groups_to_name(singles=is_long)
            is_telling = self._asked_groups or 2 * sum(len(group.entries) for group in groups.values()) > len(
                asked.entries
            )
            if groups and is_telling:
                more = "" if len(groups) == len(asked.by_object) else " (not all)"
                yield f"By kind{more}: {_grouped(groups)}."
        if not is_long or not self.whole.is_dated:
            return

        if 1 < len(asked.by_week) <= _MOST_WEEKS:
            yield f"By week, from Monday: {_grouped(asked.by_week)}."
        for name, part in {"": asked, **self._asked_groups}.items():
            if len(part.by_month) > 1 and (not name or len(part.entries) < len(asked.entries)):
                months = dict(list(part.by_month.items())[-_MOST_GROUPS:])
                subject = f", {one_line(name)} only" if name else ""
                yield f"By month{subject}: {_grouped(months)}."

    def _groups_to_name(self, *, singles: bool) -> dict[str, ItemList]:
        """Returns the groups that the request names and then the largest, if they have an entry that may be shown."""
        by_size = sorted(self.asked.by_object.items(), key=lambda group: -len(group[1].entries))
        largest = {name: group for name, group in by_size[:_MOST_GROUPS] if singles or len(group.entries) > 1}
        groups = self._asked_groups | largest
        return {name: group for name, group in groups.items() if name and self._has_one_to_show(group)}

    @cached_property
    def _asked_groups(self) -> dict[str, ItemList]:
        """The groups that the request names: by their `object`, or else by a word that their texts have."""
        request = self.draft.terms.loose.keys()
        groups = {
            name: group for name, group in self.asked.by_object.items() if request >= (stem_prefixes(name) or {""})
        }
        if not groups and len(self.asked.entries) > _SHORT:
            groups = dict(self._by_word())
        named = [(name, group) for name, group in groups.items() if len(group.entries) > 1]
        return {name: group for name, group in named[:_MOST_ASKED_GROUPS] if self._has_one_to_show(group)}

    def _by_word(self) -> Iterator[tuple[str, ItemList]]:
        """Yields the entries that have one of the request's words, such as a shop's name, if most others do not."""
        request = next(iter(self.draft.terms.texts))
        for word in list(dict.fromkeys(words_of(request).split()))[:_MOST_GROUPS]:
            for clue in clues_of(word).exact[:_MOST_GROUPS]:
                group = self.asked.with_clue(clue)
                if not clue.isdecimal() and 2 * len(group.entries) < len(self.asked.entries):
                    yield f'with the word "{word if word.isascii() else clue}"', group

    def _has_one_to_show(self, entries: ItemList) -> bool:
        return any(map(self._may_show, entries.entries[::-1][:_MOST_TRIED]))

    def _may_show(self, item: Item) -> bool:
        if self._is_a_secret_asked_for or self.draft.may_tell(item):
            return True
        # Nothing can tell whether an entry without a vector is private, but the request asks for its very list.
        return self._is_named and math.isnan(self.draft.disclosure.privacy.of_fact(item))

    @cached_property
    def _is_named(self) -> bool:
        return name_share(self.whole.name, self.draft.query.turn.text) > 0.5

    @cached_property
    def _is_a_secret_asked_for(self) -> bool:
        """Whether the list as a whole is one private matter, and the request asks about that by its name."""
        return self._is_secret and self._is_named and self._asks_for_a_private_entry

    @cached_property
    def _asks_for_a_private_entry(self) -> bool:
        return any(self.draft.may_tell(item) for item in self.whole.entries[-_MOST_GROUPS:] if item.private)


def _summed(entries: ItemList, *, briefly: bool = False) -> str:
    tally = entries.tally
    text = counted(tally.count)
    if tally.unchecked:
        return f"{text}, and no total, since the amount of {counted(tally.unchecked)} is uncertain"
    if not tally.totals:
        return text

    text += f", total {sums(tally)}"
    if briefly:
        return text
    if tally.with_amount < tally.count:
        text += f" from the {tally.with_amount} with an amount"
    if len(tally.totals) == 1 and tally.with_amount > 3:
        [(unit, total)] = tally.totals.items()
        text += f", average {quantity(round(total / tally.with_amount, 2), unit)}"
    return text


def _grouped(groups: Mapping[str, ItemList]) -> str:
    parts = []
    for name, group in groups.items():
        tally = group.tally
        figures = f"{sums(tally)} ({tally.count})".strip()
        parts.append(f"{one_line(name)} {figures}")
    return "; ".join(parts)
