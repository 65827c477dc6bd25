"""Fills the token budget: first the persona's share, then passages in the order of their worth."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.searching import PersonaMatches, successor
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.model import Recall
from memlane_memory.recall import block
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranking import Ranking
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import local_day
from memlane_memory.text.markup import noted, speaker_label
from memlane_memory.text.tokens import count_tokens

_FRAME = 38
_HANDOVER = 12
_HEADING = 7
_PERSONA_HEADING = 4
_CORE_SHARE = 0.07
_PERSONA_SHARE = 0.18
_SMALLEST_SHARE = 50
_FROM_ONE_MESSAGE = 6
_CLOSE = 0.45
_SHORTEST_ITEM = 12
_LONGEST_TOKEN = 128
_SHORT_ANSWER = Trait.SHORT_ANSWER.value
_MISSES_BEFORE_FULL = 8


@dataclass
class _Packing:
    snapshot: Snapshot
    terms: SearchTerms
    hidden: Set[int]
    visible: str
    left: int
    items: dict[int, tuple[Item, int]] = field(default_factory=dict)
    lines: dict[int, block.BlockLine] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    headings: set[object] = field(default_factory=set)
    by_message: Counter[int] = field(default_factory=Counter)

    def add_items(self, items: list[Item], allowance: float) -> None:
        for item in items:
            hidden = self.hidden and all(source.message_id in self.hidden for source in item.evidence)
            if hidden or item.id in self.items or self._is_visible(item):
                continue
            if min(allowance, self.left) < _SHORTEST_ITEM:
                return
            if len(item.text) > _LONGEST_TOKEN * self.left or (
                item.quoted and any(item.text in text for text in self.texts)
            ):
                continue
            cost = count_tokens(block.item_line(item)) + (0 if self.items else _PERSONA_HEADING)
            if cost <= min(allowance, self.left):
                self.items[item.id] = item, cost
                self.left -= cost
                allowance -= cost

    def _is_visible(self, item: Item) -> bool:
        """A quote such as "yes" does not tell its fact."""
        quote = item.evidence[-1].quote
        return quote in self.visible and (quote == item.text or bool(stem_prefixes(quote) & stem_prefixes(item.text)))

    def add_passage(self, row: int, close: float) -> bool:
        """False if it does not fit. One that is left out for another reason counts as dealt with."""
        passages, layout = self.snapshot.passages.columns, self.snapshot.layout
        text, message_id = passages["text"][row], int(passages["message_id"][row])
        if row in self.lines or message_id in self.hidden or self.by_message[message_id] >= _FROM_ONE_MESSAGE:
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
            self.add_items([item for item in beside if item.holds_at(self.terms.now)], self.left)
            return True
        line = self._line(row, outdated)
        cost = (
            int(passages["tokens"][row])
            + 8 * bool(outdated)
            + _HEADING * ((line.day, line.session) not in self.headings)
        )
        question = int(layout.order[line.place - 1]) if answers and layout.depth[row] else None
        if question is not None and question not in self.lines:
            if passages["text"][question] in self.visible:
                return True
            cost += int(passages["tokens"][question])
        shown = [item for item, _ in self.items.values() if item.quoted and item.text in text]
        cost -= sum(self.items[item.id][1] for item in shown)
        if cost > self.left:
            return False
        for item in shown:
            del self.items[item.id]
        if question is not None:
            self.lines.setdefault(question, self._line(question, []))
        self.lines[row] = line
        self.left -= cost
        self.texts.add(text)
        self.headings.add((line.day, line.session))
        self.by_message[message_id] += 1
        if outdated:
            latest = (successor(self.snapshot, item) for item in outdated)
            self.add_items([item for item in latest if item.holds_at(self.terms.now) or item.is_ending], self.left)
        return True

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
        story = block.IN_A_STORY if passages["traits"][row] & Trait.FICTION.value else ""
        return block.BlockLine(
            local_day(float(passages["created_at"][row]), offset),
            int(layout.session[row]),
            int(layout.place[row]),
            speaker_label(self.snapshot.speakers[passages["speaker"][row]], passages["role"][row]),
            noted(passages["text"][row], passages["date_note"][row], mark, story),
            None if mark or story else int(passages["tokens"][row]),
        )


def pack(
    snapshot: Snapshot,
    terms: SearchTerms,
    query: RecallQuery,
    hidden: Set[int],
    matches: PersonaMatches | None,
    ranking: Ranking,
) -> Recall:
    turn, budget = query.turn, ranking.allowance(query.budget)
    bare = turn.steered or budget < 10 * _HANDOVER
    packing = _Packing(snapshot, terms, hidden, query.visible, budget - _FRAME - _HANDOVER * (not bare))
    if matches:
        packing.add_items(matches.nearest, max(_SMALLEST_SHARE, (_PERSONA_SHARE - _CORE_SHARE) * budget))
        # Advice is where something that shares no words with the request most often matters.
        packing.add_items(
            matches.core, max(_SMALLEST_SHARE, _CORE_SHARE * budget) * (2 if "advice" in terms.cues else 1)
        )
    misses = 0
    # A question that got a short answer is shown through that answer, which brings it along.
    after = snapshot.layout.neighbours(ranking.rows, 1)
    rows = np.where((after >= 0) & (snapshot.passages["traits"][after] & _SHORT_ANSWER > 0), after, ranking.rows)
    for row, close in zip(rows.tolist(), ranking.close.tolist(), strict=True) if ranking.earned else ():
        misses += not packing.add_passage(row, close)
        if misses > _MISSES_BEFORE_FULL:
            break
    if matches:
        packing.add_items(matches.core + matches.nearest, packing.left)
    shown = set(snapshot.passages.rows_of(query.shown.passage_ids).tolist())
    lines = {row: line for row, line in packing.lines.items() if row not in shown}
    items = [item for item, _ in packing.items.values() if item.id not in query.shown.item_ids]
    # The costs above are close estimates. The budget is a promise, so the finished block is counted.
    while items or lines:
        text, tokens = block.write(terms.today, items, lines.values(), bare=bare)
        if tokens <= budget:
            passage_ids = tuple(snapshot.passages["id"][list(lines)].tolist())
            return Recall(block=text, tokens=tokens, passage_ids=passage_ids, item_ids=tuple(item.id for item in items))
        if lines:
            lines.popitem()
        else:
            items.pop()
    return Recall()
