"""A block as it is being filled from one memory: what is in, what was kept out and why, and the tokens left."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.search import successor
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.recall import block
from memlane_memory.recall.block import ItemLine, PassageLine
from memlane_memory.recall.exclusions import Exclusions, correction_of
from memlane_memory.recall.privacy.disclosure import Disclosure, Verdict
from memlane_memory.recall.privacy.risks import LIKELY
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranker import Ranking
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.dates import local_day
from memlane_memory.text.markup import PASTED, noted, speaker_label
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.sentences import without_last_headings
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.receipts import ALWAYS, Why
from memlane_memory.values.speakers import may_be_same

_DAY_HEADING = 7
_FACTS_HEADING = 4
_RULES_HEADING = 13
_SUMMARY_HEADING = 3
_FROM_ONE_MESSAGE = 6
_LONGEST_TOKEN = 128
_LONGEST_CHAIN = 3
_CLOSE = 0.5
_WORTH_A_DATE = 0.1
_FOR_PASTES = ("matches", "detail", "exact_words")


@dataclass
class Draft:
    ranking: Ranking
    disclosure: Disclosure
    query: RecallQuery
    hidden: Set[int]
    """Messages that must not be recalled."""
    left: int
    items: dict[int, ItemLine] = field(default_factory=dict)
    """By the item's id."""
    passages: dict[int, PassageLine] = field(default_factory=dict)
    """By row."""
    item_reasons: dict[int, Why] = field(default_factory=dict)
    passage_reasons: dict[int, Why] = field(default_factory=dict)
    """Why each went in, or was kept out."""
    tokens_for_always: int = 0
    _texts: set[str] = field(default_factory=set)
    _headings: set[object] = field(default_factory=set)
    _by_message: Counter[int] = field(default_factory=Counter)

    @property
    def snapshot(self) -> Snapshot:
        return self.ranking.snapshot

    @property
    def terms(self) -> SearchTerms:
        return self.ranking.matches.terms

    @property
    def tokens(self) -> int:
        return sum(line.tokens for line in self.items.values()) + sum(line.tokens for line in self.passages.values())

    @cached_property
    def is_group(self) -> bool:
        return self.snapshot.is_group(self.terms.asker)

    # Items

    def add_items(self, items: Iterable[Item], why: Why, allowance: float = math.inf) -> None:
        """Adds those that may be shown, and that fit in the allowance."""
        floor = self.left - allowance
        for item in items:
            self.add_item(item, why, self.left - floor)

    def add_item(self, item: Item, why: Why, allowance: float = math.inf) -> None:
        if item.id in self.items or self._is_hidden(item) or self._is_anothers(item, why):
            return
        if self._is_in_view(item) and not item.fixed:
            return
        if item.type == "rule" and item.is_provisional and not item.is_followed:
            return
        verdict = self._verdict_on(item, why)
        if not verdict.text:
            self.item_reasons[item.id] = verdict.why
            return

        room = min(allowance, self.left)
        if why != "core":
            self.item_reasons[item.id] = "no_room"
        if len(item.text) > _LONGEST_TOKEN * room:
            return
        line = block.item_line(item, named=self.is_group, dated=self._needs_its_date(item, why))
        heading = 0
        if line.is_rule not in self._headings:
            heading = _RULES_HEADING if line.is_rule else _FACTS_HEADING
        if line.tokens + heading <= room:
            self.items[item.id] = line
            self.item_reasons[item.id] = verdict.why or why
            self._headings.add(line.is_rule)
            self.left -= line.tokens + heading

    def _verdict_on(self, item: Item, why: Why) -> Verdict:
        if why in ALWAYS or why == "safety":
            return Verdict(item.text)
        if why in ("core", "overview") or (why == "nearest" and item.is_literal):
            is_harmless = self.disclosure.privacy.of_fact(item) <= LIKELY
            return Verdict(item.text) if is_harmless else Verdict("", "private")
        return self.disclosure.of_fact(item, self._row_of(item))

    def _row_of(self, item: Item) -> int:
        return int(self.snapshot.items["id"].searchsorted(item.id))

    def _needs_its_date(self, item: Item, why: Why) -> bool:
        """A date takes a third of a line's tokens, and says little of a state that is there just in case."""
        if item.type == "event" or item.date_note or item.is_ending:
            return True
        if why != "core" and (item.is_literal or any(map(str.isdigit, item.text))):
            return True
        return self.ranking.need * self.ranking.facts.share_of(self._row_of(item)) >= _WORTH_A_DATE

    def _is_hidden(self, item: Item) -> bool:
        return bool(self.hidden) and all(source.message_id in self.hidden for source in item.evidence)

    def _is_anothers(self, item: Item, why: Why) -> bool:
        """In a group, a speaker's rules are for their own requests, and "I" means the one who asks."""
        if item.fixed:
            return False
        if why == "rule" and self.is_group and item.origin != "manual":
            return item.speaker.casefold() != self.terms.asker.casefold()
        only_own = why == "rule" or (self.terms.about_asker and why not in ALWAYS)
        return only_own and self.is_group and not may_be_same(item.speaker, self.terms.asker)

    def _is_in_view(self, item: Item) -> bool:
        """Whether the request has the words that the item came from, or the block has the item's own."""
        if item.is_literal:
            return item.text in self.query.visible or any(item.text in text for text in self._texts)
        latest = item.evidence[-1]
        # A quote such as "yes" does not tell its fact.
        if latest.quote not in self.query.visible or stem_prefixes(latest.quote).isdisjoint(item.clues):
            return False
        sources = self.snapshot.passages["text"][self.snapshot.layout.rows_of_messages([latest.message_id])]
        return all(text in self.query.visible for text in sources if latest.quote in text)

    # Passages

    def add_passage(self, row: int, why: Why, depth: int = 0) -> bool:
        """Returns False if the passage does not fit. One that is kept out for another reason counts as dealt with."""
        passages = self.snapshot.passages
        message_id = passages["message_id"].item(row)
        if row in self.passages or message_id in self.hidden or self._by_message[message_id] >= _FROM_ONE_MESSAGE:
            return True
        if passages["tokens"][row] > self.left:
            self.passage_reasons[row] = "no_room"
            return False
        verdict = self._what_to_show(row, why)
        if not verdict.text:
            if verdict.why:
                self.passage_reasons[row] = verdict.why
            return True

        outdated = self._outdated_in(row, verdict.text)
        if not self._add_correction(row, outdated, depth):
            self.passage_reasons[row] = "withdrawn"
            return True
        lines = {row: self._line(row, verdict, outdated)._replace(is_cut=why == "cut")}
        question = self._question_before(row)
        if question is not None and question not in self.passages:
            asked = self._disclosed(question, why)
            if not asked.text or asked.text in self.query.visible:
                return True
            lines[question] = self._line(question, asked, [])
        if not self._place(lines, verdict.text):
            self.passage_reasons[row] = "no_room"
            return False

        self.passage_reasons |= dict.fromkeys(lines, "question")
        self.passage_reasons[row] = verdict.why or why
        self._by_message[message_id] += 1
        self._exclusions.note_shown(row)
        return True

    def facts_in(self, row: int) -> list[Item]:
        """Returns the items whose quotes stand in the passage."""
        passages = self.snapshot.passages
        text = passages["text"][row]
        items = self.snapshot.items_from(passages["message_id"].item(row))
        return [item for item in items if any(source.quote in text for source in item.evidence)]

    @cached_property
    def _exclusions(self) -> Exclusions:
        return Exclusions(self.snapshot, self.ranking.matches, self.ranking.passages)

    def _what_to_show(self, row: int, why: Why) -> Verdict:
        text = self.snapshot.passages["text"][row]
        if self._question_before(row) is None and (text in self._texts or text in self.query.visible):
            return Verdict("")
        if any(line.item.text == text and self.item_reasons[number] in ALWAYS for number, line in self.items.items()):
            return Verdict("")
        if (
            self._is_pasted(row)
            and why != "cut"
            and not (why in _FOR_PASTES and self._exclusions.asks_about_paste(row))
        ):
            return Verdict("", "pasted")
        if why in ("matches", "detail", "nearest"):
            if self._exclusions.is_stale(row):
                return Verdict("", "stale")
            if self._exclusions.is_repetition(row):
                return Verdict("", "repeated")
        if self._has_lapsed(row):
            return Verdict("", "stale")
        verdict = self._disclosed(row, why)
        return verdict._replace(text=without_last_headings(verdict.text))

    def _is_pasted(self, row: int) -> bool:
        return bool(self.snapshot.passages["traits"].item(row) & Trait.PASTED.value)

    def _disclosed(self, row: int, why: Why) -> Verdict:
        text = self.snapshot.passages["text"][row]
        # The model would have seen what a window has cut, so that is no secret.
        if why == "safety" or text in self.query.cut_text:
            return Verdict(text)
        return self.disclosure.of_passage(row, is_wanted=why in ("last_time", "withdraws"))

    def _has_lapsed(self, row: int) -> bool:
        """Whether it mostly tells a state that has expired, and is not asked for. Its other facts then stand in."""
        if self.snapshot.passages["message_id"].item(row) not in self.snapshot.perishable:
            return False
        if self.terms.looks_back or self.ranking.passages.closeness_of(row) >= _CLOSE:
            return False
        items = self.facts_in(row)
        expired = [item for item in items if item.status == "current" and not item.holds_at(self.terms.now)]
        if 2 * _quoted_length(expired) <= len(self.snapshot.passages["text"][row]):
            return False
        self.add_items([item for item in items if item.holds_at(self.terms.now)], "matches")
        return True

    def _outdated_in(self, row: int, text: str) -> list[Item]:
        items = self.snapshot.perishable.get(self.snapshot.passages["message_id"].item(row), ())
        superseded = [item for item in items if item.status == "superseded" and not item.is_ending]
        return [item for item in superseded if any(source.quote in text for source in item.evidence)]

    def _add_correction(self, row: int, outdated: Sequence[Item], depth: int) -> bool:
        """Adds whatever took the passage back. Returns False if that cannot be shown."""
        if outdated:
            latest = [successor(self.snapshot, item) for item in outdated]
            latest = [item for item in latest if item.holds_at(self.terms.now) or item.is_ending]
            self.add_items(latest, "withdraws")
            return all(item.id in self.items or self._is_in_view(item) for item in latest)

        later = correction_of(row, self.snapshot, self.ranking.matches)
        if later is None:
            return True
        if depth < _LONGEST_CHAIN:
            self.add_passage(later, "withdraws", depth + 1)
        passages = self.snapshot.passages
        is_shown = passages["text"][later] in self._texts or passages["text"][later] in self.query.visible
        return is_shown or passages["message_id"][later] in self.hidden

    def _question_before(self, row: int) -> int | None:
        """Returns the row of the question, if the passage is an answer too short to make sense without it."""
        layout = self.snapshot.layout
        if self.snapshot.passages["traits"].item(row) & Trait.SHORT_ANSWER.value and layout.depth[row]:
            return int(layout.order[layout.place[row] - 1])
        return None

    def _place(self, lines: dict[int, PassageLine], text: str) -> bool:
        """Adds the lines if they fit. Items that only quote the text make way for it."""
        heading = next((line.day, line.session) for line in lines.values())
        quoting = [
            number
            for number, line in self.items.items()
            if line.item.is_literal and line.item.text in text and self.item_reasons[number] not in ALWAYS
        ]
        cost = sum(line.tokens for line in lines.values()) - sum(self.items[number].tokens for number in quoting)
        if heading not in self._headings:
            cost += _DAY_HEADING
        if cost > self.left:
            return False
        for number in quoting:
            del self.items[number], self.item_reasons[number]
        self.passages |= lines
        self.left -= cost
        self._texts.add(text)
        self._headings.add(heading)
        return True

    def _line(self, row: int, verdict: Verdict, outdated: Sequence[Item]) -> PassageLine:
        passages = self.snapshot.passages
        offset = passages["utc_offset"].item(row)
        speaker = speaker_label(self.snapshot.speakers[passages["speaker"][row]], passages["role"][row])
        if self._is_pasted(row):
            speaker = PASTED
        notes = self._changes(row, verdict.text, outdated, offset)
        if passages["traits"].item(row) & Trait.FICTION.value:
            notes.append(block.IN_A_STORY)
        is_whole = verdict.text == passages["text"][row]
        dates = passages["date_note"][row]
        if not is_whole:
            dates = "; ".join(each for each in dates.split("; ") if each.partition(" = ")[0] in verdict.text.lower())
        text = noted(verdict.text, dates, *notes)
        tokens = passages["tokens"].item(row) if is_whole and not notes else count_tokens(f"{speaker}: {text}\n")
        return PassageLine(
            local_day(passages["created_at"].item(row), offset),
            self.snapshot.layout.session.item(row),
            self.snapshot.layout.place.item(row),
            speaker,
            text,
            tokens,
            adds_to_itself=verdict.why == "asked" and self.disclosure.has_harmless_part(row),
        )

    def _changes(self, row: int, text: str, outdated: Sequence[Item], offset: int) -> list[str]:
        """Returns the notes that say what no longer holds. If more of the passage stands, they name the words."""
        if not outdated:
            return []
        others_stand = any(item.status == "current" for item in self.facts_in(row))
        if not others_stand or _quoted_length(outdated) == len(text):
            return [f"superseded {local_day(outdated[0].valid_until or 0, offset)}"]
        quotes = {
            next(source.quote for source in item.evidence if source.quote in text): item.valid_until or 0
            for item in outdated
        }
        return [f'"{quote}" held only until {local_day(until, offset)}' for quote, until in quotes.items()]

    # Summaries

    def add_summary(self, row: int) -> bool:
        """Adds the summary of the passage's conversation, beside that passage. Returns whether it went in."""
        conversation_id = self.snapshot.passages["conversation_id"].item(row)
        if row not in self.passages or ("summary", conversation_id) in self._headings:
            return False
        self._headings.add(("summary", conversation_id))
        summary = self.snapshot.summary(conversation_id)
        cost = count_tokens(summary) + _SUMMARY_HEADING
        if not summary or 4 * cost > self.left or not self._may_summarise(conversation_id, summary):
            return False
        is_asked_for = self.passage_reasons[row] == "last_time"
        self.passages[row] = self.passages[row]._replace(summary=summary, adds_to_itself=is_asked_for)
        self.left -= cost
        return True

    def _may_summarise(self, conversation_id: int, summary: str) -> bool:
        """A summary cannot be shown in part, so all of its conversation must be fit to show, and still hold."""
        passages = self.snapshot.passages
        rows = np.flatnonzero(passages["conversation_id"] == conversation_id)
        message_ids = set(passages["message_id"][rows].tolist())
        perishable = (item for each in message_ids for item in self.snapshot.perishable.get(each, ()))
        if any(item.status == "superseded" for item in perishable) or not self.hidden.isdisjoint(message_ids):
            return False
        # A private word in it may also come from another conversation, since the extractor reads several at once.
        if has_private_term(summary):
            return False
        return all(self._disclosed(row, "last_time").text == passages["text"][row] for row in rows.tolist())


def _quoted_length(items: Iterable[Item]) -> int:
    return sum(len(item.evidence[0].quote) for item in items)
