"""A block as it is being filled from one memory: what is in, what was kept out and why, and the tokens left."""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.persona.search import successor
from memlane_memory.memories.terms import SearchTerms
from memlane_memory.recall import block
from memlane_memory.recall.block import ItemLine, PassageLine, Section
from memlane_memory.recall.exclusions import Exclusions, correction_of
from memlane_memory.recall.passage_lines import passage_line, quoted_length
from memlane_memory.recall.privacy.disclosure import Disclosure, Verdict
from memlane_memory.recall.privacy.risks import LIKELY
from memlane_memory.recall.query import RecallQuery
from memlane_memory.recall.ranker import Ranking
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Trait
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.sentences import without_last_headings
from memlane_memory.values.receipts import ALWAYS, Why
from memlane_memory.values.speakers import may_be_same

_DAY_HEADING_TOKENS = 7
_FACTS_HEADING_TOKENS = 4
_RULES_HEADING_TOKENS = 13

_MOST_FROM_ONE_MESSAGE = 6
_LONGEST_TOKEN = 128
"""The most characters in one token. It tells that a text cannot fit without counting its tokens."""
_LONGEST_CHAIN = 3
"""The most corrections that are followed from one passage, where each takes back the one before."""
_CLOSE = 0.5
"""A passage that matches the request so closely is taken to be asked for."""
_WORTH_A_DATE = 0.1
"""An item that is so likely to be needed is shown with its date."""
_DOUBT_IN_A_DIGEST = 0.45
_FOR_PASTES = ("matches", "detail", "exact_words")
"""The reasons for which pasted text may be shown, if the request is about it."""


@dataclass
class Draft:
    ranking: Ranking
    disclosure: Disclosure
    query: RecallQuery
    hidden: Set[int]
    """Messages that must not be recalled."""
    left: int
    """The tokens that are still free."""
    is_fiction: bool = False
    """Whether the request is part of a story."""
    project: str = ""
    """The project that the request works in."""
    conversation_id: int | None = None
    """The conversation that the request goes on with."""
    is_answered: bool = False
    """Whether a digest has what the request surely asks for."""
    sections: list[Section] = field(default_factory=list)
    in_sections: set[int] = field(default_factory=set)
    """The ids of the items that have a line in a section."""
    summarised: set[int] = field(default_factory=set)
    """The ids of the conversations whose summaries are shown."""
    summaries_tried: set[int] = field(default_factory=set)
    """The ids of the conversations whose summaries have been considered."""
    items: dict[int, ItemLine] = field(default_factory=dict)
    """The items' lines, by item id."""
    passages: dict[int, PassageLine] = field(default_factory=dict)
    """The passages' lines, by row."""
    item_reasons: dict[int, Why] = field(default_factory=dict)
    """Why each item went in or was kept out, by item id."""
    passage_reasons: dict[int, Why] = field(default_factory=dict)
    """Why each passage went in or was kept out, by row."""
    tokens_for_always: int = 0
    """The tokens that locked items, pinned items and rules take."""
    _texts: set[str] = field(default_factory=set)
    _always_shown: set[str] = field(default_factory=set)
    """The texts of the locked items, pinned items and rules that have lines."""
    _tellable: dict[int, bool] = field(default_factory=dict)
    _headings: set[object] = field(default_factory=set)
    _by_message: dict[int, int] = field(default_factory=dict)
    """How many passages of each message are shown."""

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.ranking.snapshot

    @cached_property
    def terms(self) -> SearchTerms:
        return self.ranking.matches.terms

    @property
    def tokens(self) -> int:
        item_tokens = sum(line.tokens for line in self.items.values())
        passage_tokens = sum(line.tokens for line in self.passages.values())
        return item_tokens + passage_tokens + sum(section.tokens for section in self.sections)

    @cached_property
    def is_group(self) -> bool:
        return self.snapshot.is_group(self.terms.asker)

    @cached_property
    def withheld(self) -> Set[int]:
        """The messages whose words must not be shown: the hidden ones, and those of other projects."""
        elsewhere = self.snapshot.outside(self.project)
        return elsewhere.union(self.hidden) if self.hidden else elsewhere

    def may_recall(self, row: int) -> bool:
        return self.snapshot.passages["message_id"].item(row) not in self.withheld

    def shows(self, item_id: int) -> bool:
        return item_id in self.items or item_id in self.in_sections

    # Sections

    def add_section(self, section: Section, why: Why) -> bool:
        """Adds a section if it fits, and returns whether it did. Its items give up their own lines.

        One that the conversation's latest digests already have, word for word, is not written again.
        """
        if f"\n{section.text}\n" in self.query.shown.latest_digests:
            self.in_sections.update(item.id for item in section.items)
            return True

        moved = [
            item.id for item in section.items if item.id in self.items and self.item_reasons[item.id] not in ALWAYS
        ]
        cost = section.tokens - sum(self.items[item_id].tokens for item_id in moved)
        if cost > self.left:
            return False

        for item_id in moved:
            del self.items[item_id]
        self.sections.append(section)
        self.left -= cost
        for item in section.items:
            self.in_sections.add(item.id)
            if item.id not in self.items:
                self.item_reasons[item.id] = why
            if item.is_literal:
                self._texts.add(item.text)
        return True

    def may_count(self, item: Item) -> bool:
        """Returns whether an item is one of those that this request's digests are made from."""
        return not self._is_hidden(item) and not self._is_someone_elses(item, "list")

    def may_tell(self, item: Item, *, in_doubt: bool = True) -> bool:
        """Returns whether privacy lets a digest show the item.

        A gap makes a list or an agenda wrong. So `in_doubt` lets in what the extractor has called harmless, although
        it may be a later mention of a secret.
        """
        if item.fixed:
            return True
        if in_doubt and item.private is False and self.disclosure.privacy.of_fact(item) <= _DOUBT_IN_A_DIGEST:
            return True
        if item.id not in self._tellable:
            self._tellable[item.id] = bool(self.disclosure.of_fact(item, self._row_of(item)).text)
        return self._tellable[item.id]

    def is_unasked_secret(self, item: Item) -> bool:
        """Returns whether the item is marked private, and the request speaks of nothing private."""
        return bool(item.private) and not item.fixed and not self.disclosure.sounds_private

    # Items

    def add_items(self, items: Iterable[Item], why: Why, allowance: float = math.inf) -> None:
        """Adds the items that may be shown, and that together fit in the allowance."""
        floor = self.left - allowance
        for item in items:
            self.add_item(item, why, self.left - floor)

    def add_item(self, item: Item, why: Why, allowance: float = math.inf) -> None:
        if self.shows(item.id) or self._is_hidden(item) or self._is_someone_elses(item, why):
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
        cost = line.tokens
        if line.is_rule not in self._headings:
            cost += _RULES_HEADING_TOKENS if line.is_rule else _FACTS_HEADING_TOKENS
        if cost <= room:
            self.items[item.id] = line
            self.item_reasons[item.id] = verdict.why or why
            self._headings.add(line.is_rule)
            self.left -= cost
            if self.item_reasons[item.id] in ALWAYS:
                self._always_shown.add(item.text)

    def _verdict_on(self, item: Item, why: Why) -> Verdict:
        if why in ALWAYS or why == "safety":
            return Verdict(item.text)
        if why == "project" and item.private is False:
            return Verdict(item.text)
        if why in ("core", "overview", "project") or (why == "nearest" and item.is_literal):
            is_harmless = self.disclosure.privacy.of_fact(item) <= LIKELY
            return Verdict(item.text) if is_harmless else Verdict("", "private")
        # A digest has told what the request is about. Being worded like a secret's cues is then no reason to tell it.
        if self.is_answered and self.is_unasked_secret(item):
            return Verdict("", "private")
        return self.disclosure.of_fact(item, self._row_of(item))

    def _row_of(self, item: Item) -> int:
        return int(self.snapshot.items["id"].searchsorted(item.id))

    def _needs_its_date(self, item: Item, why: Why) -> bool:
        """Returns whether the item is shown with its date.

        A date takes a third of a line's tokens, and says little of a state that is there just in case.
        """
        if item.type == "event" or item.date_note or item.is_ending:
            return True
        if why == "project":
            return False
        if why != "core" and (item.is_literal or any(map(str.isdigit, item.text))):
            return True
        chance_needed = self.ranking.need * self.ranking.facts.share_of(self._row_of(item))
        return chance_needed >= _WORTH_A_DATE

    def _is_hidden(self, item: Item) -> bool:
        if item.project not in ("", self.project):
            return True
        return bool(self.hidden) and all(source.message_id in self.hidden for source in item.evidence)

    def _is_someone_elses(self, item: Item, why: Why) -> bool:
        """Returns whether the item is another group member's, and so not for this request.

        In a group, a speaker's rules are for their own requests, and "I" means the one who asks.
        """
        if item.fixed:
            return False
        if why == "rule" and self.is_group and item.origin != "manual":
            return item.speaker.casefold() != self.terms.asker.casefold()
        must_be_askers = why == "rule" or (self.terms.about_asker and why not in ALWAYS)
        return must_be_askers and self.is_group and not may_be_same(item.speaker, self.terms.asker)

    def _is_in_view(self, item: Item) -> bool:
        """Returns whether the request has the words that the item came from, or the block has the item's own."""
        if item.is_literal:
            return item.text in self.query.visible or any(item.text in text for text in self._texts)

        latest = item.evidence[-1]
        # A quote such as "yes" does not tell its fact.
        if latest.quote not in self.query.visible or stem_prefixes(latest.quote).isdisjoint(item.clues):
            return False
        rows = self.snapshot.layout.rows_of_messages([latest.message_id])
        sources = self.snapshot.passages["text"][rows]
        return all(text in self.query.visible for text in sources if latest.quote in text)

    # Passages

    def add_passage(self, row: int, why: Why, depth: int = 0) -> bool:
        """Adds a passage, with the question that it answers and its correction if it needs them.

        Returns False if the passage does not fit. One that is kept out for another reason counts as dealt with.
        """
        passages = self.snapshot.passages
        message_id = passages["message_id"].item(row)
        if row in self.passages or message_id in self.withheld:
            return True
        if self._by_message.get(message_id, 0) >= _MOST_FROM_ONE_MESSAGE:
            return True
        if passages["tokens"].item(row) > self.left:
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

        lines = {row: passage_line(self.disclosure, row, verdict, outdated, is_cut=why == "cut")}
        question_row = self._question_before(row)
        if question_row is not None and question_row not in self.passages:
            question = self.disclosed(question_row, why)
            if not question.text or question.text in self.query.visible:
                return True
            lines[question_row] = passage_line(self.disclosure, question_row, question, [])

        if not self._place(lines, verdict.text):
            self.passage_reasons[row] = "no_room"
            return False

        if question_row in lines:
            self.passage_reasons[question_row] = "question"
        self.passage_reasons[row] = verdict.why or why
        self._by_message[message_id] = self._by_message.get(message_id, 0) + 1
        self._exclusions.note_shown(row)
        return True

    @cached_property
    def _exclusions(self) -> Exclusions:
        return Exclusions(self.snapshot, self.ranking.matches, self.ranking.passages)

    def _what_to_show(self, row: int, why: Why) -> Verdict:
        """Returns the part of the passage that may be shown, or the reason why none may."""
        text = self.snapshot.passages["text"][row]
        if self._is_shown(text) and self._question_before(row) is None:
            return Verdict("")
        if self.snapshot.is_action[row] and self._is_of_a_visible_turn(row):
            return Verdict("")
        if text in self._always_shown:
            return Verdict("")
        if self._is_pasted(row) and not self._may_show_paste(row, why):
            return Verdict("", "pasted")
        if why in ("matches", "detail", "nearest"):
            if self._exclusions.is_stale(row):
                return Verdict("", "stale")
            if self._exclusions.is_repetition(row):
                return Verdict("", "repeated")
        if self._has_lapsed(row):
            return Verdict("", "stale")

        verdict = self.disclosed(row, why)
        return Verdict(without_last_headings(verdict.text), verdict.why)

    def _is_shown(self, text: str) -> bool:
        """Returns whether the draft or the request already has a passage's text."""
        return text in self._texts or text in self.query.visible

    def _is_of_a_visible_turn(self, row: int) -> bool:
        """Returns whether the passage belongs to a turn that the request's own history has."""
        passages = self.snapshot.passages
        asked = self.snapshot.answered.item(row)
        is_same_conversation = passages["conversation_id"].item(row) == self.conversation_id
        return is_same_conversation and (asked < 0 or passages["text"][asked] in self.query.visible)

    def _is_pasted(self, row: int) -> bool:
        return bool(self.snapshot.passages["traits"].item(row) & Trait.PASTED)

    def _may_show_paste(self, row: int, why: Why) -> bool:
        if why == "cut":
            return True
        return why in _FOR_PASTES and self._exclusions.asks_about_paste(row)

    def disclosed(self, row: int, why: Why) -> Verdict:
        """Returns the part of the passage that privacy lets this request have."""
        text = self.snapshot.passages["text"][row]
        # The model would have seen what a window has cut, so that is no secret.
        if why == "safety" or text in self.query.cut_text:
            return Verdict(text)
        # A reply is as private as its request, but a call may carry what the request never said.
        if self.snapshot.is_action[row] and has_private_term(text) and not self.disclosure.sounds_private:
            return Verdict("", "private")
        is_wanted = why in ("last_time", "withdraws") or (why == "done" and bool(self.project))
        return self.disclosure.of_passage(row, is_wanted=is_wanted)

    def _has_lapsed(self, row: int) -> bool:
        """Returns whether the passage mostly tells of a state that has expired, and is not asked for.

        If so, its facts that still hold are added in its place.
        """
        if self.snapshot.passages["message_id"].item(row) not in self.snapshot.perishable:
            return False
        if self.terms.looks_back or self.ranking.passages.closeness_of(row) >= _CLOSE:
            return False

        items = self.snapshot.facts_in(row)
        expired = [item for item in items if item.status == "current" and not item.holds_at(self.terms.now)]
        if 2 * quoted_length(expired) <= len(self.snapshot.passages["text"][row]):
            return False
        self.add_items([item for item in items if item.holds_at(self.terms.now)], "matches")
        return True

    def _outdated_in(self, row: int, text: str) -> list[Item]:
        """Returns the superseded items whose quotes stand in `text`, the part of the passage that is shown."""
        message_id = self.snapshot.passages["message_id"].item(row)
        items = self.snapshot.perishable.get(message_id)
        if not items:
            return []
        superseded = [item for item in items if item.status == "superseded" and not item.is_ending]
        return [item for item in superseded if any(source.quote in text for source in item.evidence)]

    def _add_correction(self, row: int, outdated: Sequence[Item], depth: int) -> bool:
        """Adds whatever took the passage back. Returns False if that cannot be shown."""
        if outdated:
            latest = [successor(self.snapshot, item) for item in outdated]
            latest = [item for item in latest if item.holds_at(self.terms.now) or item.is_ending]
            self.add_items(latest, "withdraws")
            return all(self.shows(item.id) or self._is_in_view(item) for item in latest)

        correction = correction_of(row, self.snapshot, self.ranking.matches)
        if correction is None:
            return True
        if depth < _LONGEST_CHAIN:
            self.add_passage(correction, "withdraws", depth + 1)
        return self._is_shown(self.snapshot.passages["text"][correction]) or not self.may_recall(correction)

    def _question_before(self, row: int) -> int | None:
        """Returns the row of the question, if the passage is an answer too short to make sense without it."""
        layout = self.snapshot.layout
        if self.snapshot.passages["traits"].item(row) & Trait.SHORT_ANSWER and layout.depth[row]:
            return int(layout.order[layout.place[row] - 1])
        return None

    def _place(self, lines: dict[int, PassageLine], text: str) -> bool:
        """Adds the lines if they fit. Items that only quote the text make way for it."""
        first = next(iter(lines.values()))
        heading = (first.day, first.session)
        quoting_ids = [
            item_id
            for item_id, line in self.items.items()
            if line.item.is_literal and line.item.text in text and self.item_reasons[item_id] not in ALWAYS
        ]

        cost = 0 if heading in self._headings else _DAY_HEADING_TOKENS
        for line in lines.values():
            cost += line.tokens
        for item_id in quoting_ids:
            cost -= self.items[item_id].tokens
        if cost > self.left:
            return False

        for item_id in quoting_ids:
            del self.items[item_id]
            del self.item_reasons[item_id]
        self.passages |= lines
        self.left -= cost
        self._texts.add(text)
        self._headings.add(heading)
        return True
