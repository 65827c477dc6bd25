"""A block as it is being filled: what goes in with each entry, what stays out, and what it all costs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.searching import successor
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.ports import Floats
from memlane_memory.recall import block
from memlane_memory.recall.privacy import (
    HARMLESS,
    harmless_up_to,
    has_private_word,
    is_withheld,
    private_item,
    private_passages,
)
from memlane_memory.recall.signals import Candidates
from memlane_memory.recall.withdrawals import withdrawal_of
from memlane_memory.reports import ALWAYS, Why
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import local_day
from memlane_memory.text.markup import noted, speaker_label
from memlane_memory.text.speakers import may_be_same
from memlane_memory.text.tokens import count_tokens

_HEADING = 7
_PERSONA_HEADING = 4
_RULES_HEADING = 13
_FROM_ONE_MESSAGE = 6
_CLOSE = 0.45
_SHORTEST_ITEM = 12
_LONGEST_TOKEN = 128
_SHORT_ANSWER = Trait.SHORT_ANSWER.value
_FICTION = Trait.FICTION.value
_LONGEST_CHAIN = 3


@dataclass
class Packing:
    snapshot: Snapshot
    terms: SearchTerms
    candidates: Candidates
    hidden: Set[int]
    visible: str
    left: int
    bearing: Mapping[int, float]
    """By row, the chance that the request is about it."""
    cut_text: str
    """What a window has cut from the request. The model would have seen it, so it is no secret."""
    why: dict[tuple[str, int], Why] = field(default_factory=dict)
    """Each item's id and passage's row that went in, or was kept out for a reason worth telling."""
    items: dict[int, tuple[Item, int]] = field(default_factory=dict)
    lines: dict[int, block.BlockLine] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    headings: set[object] = field(default_factory=set)
    by_message: Counter[int] = field(default_factory=Counter)
    for_always: int = 0
    """The tokens of what goes into every request."""
    unearned: int = 0
    """The tokens that were taken off `left` because the request hardly needs memory."""

    @cached_property
    def is_group(self) -> bool:
        return self.snapshot.is_group(self.terms.asker)

    def add_items(self, items: Iterable[Item], why: Why, allowance: float = math.inf) -> None:
        for item in items:
            hidden = self.hidden and all(source.message_id in self.hidden for source in item.evidence)
            if hidden or item.id in self.items or self._is_visible(item) or self._is_anothers(item, why):
                continue
            if why in ALWAYS:
                self.why["item", item.id] = "no_room"
            elif min(allowance, self.left) < _SHORTEST_ITEM:
                return
            elif why != "asked" and self._must_withhold(item, why):
                self.why["item", item.id] = "private"
                continue
            if len(item.text) > _LONGEST_TOKEN * self.left or (
                item.quoted and any(item.text in text for text in self.texts)
            ):
                continue
            rule = block.is_rule(item)
            heading = 0 if rule in self.headings else _RULES_HEADING if rule else _PERSONA_HEADING
            cost = count_tokens(f"{block.item_line(item, named=self.is_group)}\n") + heading
            if cost <= min(allowance, self.left):
                self.items[item.id], self.why["item", item.id] = (item, cost - heading), why
                self.headings.add(rule)
                self.left -= cost
                allowance -= cost

    def _is_anothers(self, item: Item, why: Why) -> bool:
        """A speaker's rules are for their own requests, and "I" means the one who asks."""
        only_own = why == "rule" or (self.terms.about_asker and why not in ALWAYS)
        return only_own and not item.fixed and self.is_group and not may_be_same(item.speaker, self.terms.asker)

    def _must_withhold(self, item: Item, why: Why) -> bool:
        if (private := private_item(item, self.snapshot, self.candidates.fit)) <= harmless_up_to(item):
            return False
        sources = self.snapshot.layout.rows_of_messages([source.message_id for source in item.evidence[:3]])
        return why == "core" or is_withheld(
            private, max((self.bearing.get(row, 0) for row in sources.tolist()), default=0)
        )

    def _is_visible(self, item: Item) -> bool:
        """A quote such as "yes" does not tell its fact."""
        quote = item.evidence[-1].quote
        return quote in self.visible and (quote == item.text or bool(stem_prefixes(quote) & stem_prefixes(item.text)))

    def add_passage(self, row: int, close: float, why: Why, depth: int = 0) -> bool:
        """False if it does not fit. One that is left out for another reason counts as dealt with."""
        passages, layout = self.snapshot.passages.columns, self.snapshot.layout
        text, message_id = passages["text"][row], int(passages["message_id"][row])
        if row in self.lines or message_id in self.hidden or self.by_message[message_id] >= _FROM_ONE_MESSAGE:
            return True
        if self._is_withheld(row):
            self.why["passage", row] = "private"
            return True
        if passages["tokens"][row] > self.left:
            return False
        answers = int(passages["traits"][row]) & _SHORT_ANSWER
        if not answers and (text in self.texts or text in self.visible):
            return True
        outdated, expired = self._what_became_of(message_id, text)
        asked_for = close >= _CLOSE or self.terms.looks_back
        if expired and not asked_for and 2 * sum(len(item.evidence[0].quote) for item in expired) > len(text):
            # What else the passage told must not lapse with it.
            beside = (
                item for item in self.snapshot.by_first_source.get(message_id, ()) if item.evidence[0].quote in text
            )
            self.add_items([item for item in beside if item.holds_at(self.terms.now)], "matches")
            return True
        if not self._has_its_withdrawal(row, outdated, depth):
            self.why["passage", row] = "withdrawn"
            return True
        line = self._line(row, outdated)._replace(is_cut=why == "cut")
        cost = (
            int(passages["tokens"][row])
            + 8 * bool(outdated)
            + _HEADING * ((line.day, line.session) not in self.headings)
        )
        question = int(layout.order[line.place - 1]) if answers and layout.depth[row] else None
        if question is not None and question not in self.lines:
            if passages["text"][question] in self.visible or self._is_withheld(question):
                return True
            cost += int(passages["tokens"][question])
        shown = [item for item, _ in self.items.values() if item.quoted and item.text in text]
        if any(self.why["item", item.id] in ALWAYS and item.text == text for item in shown):
            return True
        shown = [item for item in shown if self.why["item", item.id] not in ALWAYS]
        cost -= sum(self.items[item.id][1] for item in shown)
        if cost > self.left:
            return False
        for item in shown:
            del self.items[item.id], self.why["item", item.id]
        if question is not None:
            self.lines.setdefault(question, self._line(question, []))
            self.why.setdefault(("passage", question), "question")
        self.lines[row], self.why["passage", row] = line, why
        self.left -= cost
        self.texts.add(text)
        self.headings.add((line.day, line.session))
        self.by_message[message_id] += 1
        return True

    def add_summary(self, row: int) -> bool:
        """Beside a passage that is in. Not if its conversation has anything that must stay out, or no longer holds."""
        passages = self.snapshot.passages
        conversation_id = int(passages["conversation_id"][row])
        if row not in self.lines or ("summary", conversation_id) in self.headings:
            return False
        self.headings.add(("summary", conversation_id))
        if (
            not (summary := self.snapshot.summary(conversation_id))
            or 4 * (cost := count_tokens(summary) + 3) > self.left
        ):
            return False
        rows = np.flatnonzero(passages["conversation_id"] == conversation_id)
        said = passages["message_id"][rows].tolist()
        outdated = any(item.status == "superseded" for each in said for item in self.snapshot.perishable.get(each, ()))
        if outdated or not self.hidden.isdisjoint(said) or any(map(self._is_withheld, rows.tolist())):
            return False
        if has_private_word(summary) and not self._private[rows].max() > HARMLESS:
            return False  # It tells of something from another conversation.
        self.lines[row], self.left = self.lines[row]._replace(summary=summary), self.left - cost
        return True

    @cached_property
    def _private(self) -> Floats:
        return private_passages(self.snapshot, self.candidates.fit)

    def _is_withheld(self, row: int) -> bool:
        withheld = is_withheld(self._private.item(row), self.bearing.get(row, 0))
        return withheld and self.snapshot.passages["text"][row] not in self.cut_text

    def _has_its_withdrawal(self, row: int, outdated: list[Item], depth: int) -> bool:
        """Puts in whatever took the passage back. False if that cannot be shown, and so neither can the passage."""
        latest = [successor(self.snapshot, item) for item in outdated]
        latest = [item for item in latest if item.holds_at(self.terms.now) or item.is_ending]
        self.add_items(latest, "withdraws")
        if latest and not all(
            item.id in self.items or self._is_visible(item) or any(item.text in text for text in self.texts)
            for item in latest
        ):
            return False
        if outdated or (later := withdrawal_of(row, self.snapshot, self.candidates)) is None:
            return True
        if depth < _LONGEST_CHAIN:
            self.add_passage(later, 1, "withdraws", depth + 1)
        passages = self.snapshot.passages
        shown = passages["text"][later] in self.texts or passages["text"][later] in self.visible
        return shown or passages["message_id"][later] in self.hidden

    def _what_became_of(self, message_id: int, text: str) -> tuple[list[Item], list[Item]]:
        """The items said in this passage that were superseded, and those that have expired."""
        if message_id not in self.snapshot.perishable:
            return [], []
        said = [
            item
            for item in self.snapshot.perishable[message_id]
            if any(source.quote in text for source in item.evidence)
        ]
        expired = [item for item in said if item.status == "current" and not item.holds_at(self.terms.now)]
        return [item for item in said if item.status == "superseded" and not item.is_ending], expired

    def _line(self, row: int, outdated: list[Item]) -> block.BlockLine:
        passages, layout = self.snapshot.passages.columns, self.snapshot.layout
        offset = int(passages["utc_offset"][row])
        mark = f"superseded {local_day(outdated[0].valid_until or 0, offset)}" if outdated else ""
        story = block.IN_A_STORY if passages["traits"].item(row) & _FICTION else ""
        return block.BlockLine(
            local_day(float(passages["created_at"][row]), offset),
            int(layout.session[row]),
            int(layout.place[row]),
            speaker_label(self.snapshot.speakers[passages["speaker"][row]], passages["role"][row]),
            noted(passages["text"][row], passages["date_note"][row], mark, story),
            None if mark or story else int(passages["tokens"][row]),
        )
